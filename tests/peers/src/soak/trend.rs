//! Tells growth from warming up and from noise.

pub(super) struct Gauge {
    pub(super) name: &'static str,
    /// How far it may rise without that counting.
    slack: u64,
}

/// The disk moves by whole segments of 32 MiB.
pub(super) const GAUGES: [Gauge; 6] = [
    Gauge { name: "Memory, MiB", slack: 8 },
    Gauge { name: "Descriptors", slack: 3 },
    Gauge { name: "Threads", slack: 3 },
    Gauge { name: "Tasks", slack: 10 },
    Gauge { name: "Actors", slack: 5 },
    Gauge { name: "Disk, MiB", slack: 40 },
];

pub(super) type Sample = [u64; GAUGES.len()];

pub(super) fn medians(samples: &[Sample]) -> Sample {
    std::array::from_fn(|gauge| {
        let mut values: Vec<_> = samples.iter().map(|sample| sample[gauge]).collect();
        *values.select_nth_unstable(samples.len() / 2).1
    })
}

/// The gauges that in both of the last two tenths are above all that they were until the fourth.
pub(super) fn growing(tenths: &[Sample]) -> Vec<&'static str> {
    let grew = |&(place, gauge): &(usize, &Gauge)| {
        let early = tenths[..4].iter().map(|tenth| tenth[place]).max().unwrap_or_default();
        tenths[8..].iter().all(|tenth| tenth[place] > early + gauge.slack)
    };
    GAUGES.iter().enumerate().filter(grew).map(|(_, gauge)| gauge.name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_descriptors(counts: [u64; 10]) -> Vec<&'static str> {
        growing(&counts.map(|count| [100, count, 8, 50, 20, 200]))
    }

    #[test]
    fn a_slow_leak_is_growth_and_warming_up_or_a_spike_is_not() {
        assert_eq!(with_descriptors([30, 31, 32, 33, 34, 35, 36, 37, 38, 39]), ["Descriptors"]);
        assert!(with_descriptors([10, 25, 30, 31, 30, 32, 30, 31, 33, 32]).is_empty());
        assert!(with_descriptors([30, 30, 30, 30, 30, 30, 30, 30, 30, 90]).is_empty());
    }
}
