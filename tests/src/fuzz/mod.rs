//! Fuzz targets. Whatever its input, none may panic, hang or allocate without bound.
//!
//! `cargo test` gives each its samples, what was found before, and seeded mutations of the samples.
//! `tests/fuzz/run` hands the same targets to libFuzzer.

mod files;
mod session;
mod wire;

use std::{fs, path::Path};

use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};

/// Tells whether the input was taken for sound.
type Decode = Box<dyn FnMut(&[u8]) -> bool>;

/// Some decoders, and sound inputs for them.
pub struct Target {
    samples: Vec<Vec<u8>>,
    decode: Decode,
}

impl Target {
    fn new(samples: impl IntoIterator<Item = Vec<u8>>, decode: impl FnMut(&[u8]) -> bool + 'static) -> Self {
        Self { samples: samples.into_iter().collect(), decode: Box::new(decode) }
    }

    /// Sets one up.
    pub fn named(name: &str) -> Self {
        match name {
            "frames" => wire::frames(),
            "calls" => wire::calls(),
            "invite" => wire::invite(),
            "segment" => files::segment(),
            "record" => files::record(),
            "checkpoint" => files::checkpoint(),
            "backup" => files::backup(),
            "session" => session::session(),
            _ => panic!("no fuzz target is named {name}"),
        }
    }

    /// Inputs that are sound.
    pub fn samples(&self) -> &[Vec<u8>] {
        &self.samples
    }

    /// Runs it, and tells whether the input was taken for sound.
    pub fn feed(&mut self, input: &[u8]) -> bool {
        (self.decode)(input)
    }
}

/// The short run of a target, which is the same every time.
pub fn rehearse(name: &str, rounds: u64) {
    let mut target = Target::named(name);
    let samples = target.samples.clone();
    for sample in &samples {
        assert!(target.feed(sample), "a sample is refused: {}", sample.escape_ascii());
    }
    let findings = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/findings").join(name);
    for finding in fs::read_dir(findings).into_iter().flatten().flatten() {
        println!("{}", finding.path().display());
        target.feed(&fs::read(finding.path()).expect("it is a file"));
    }
    let mut sound = 0;
    for seed in 0..rounds {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut input = samples.choose(&mut rng).expect("there are samples").clone();
        (0..rng.random_range(1..4)).for_each(|_| mutate(&mut input, &mut rng));
        let fed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| target.feed(&input)));
        sound += u64::from(fed.unwrap_or_else(|_| panic!("seed {seed} fails: {}", input.escape_ascii())));
    }
    // Or the mutations end at a checksum, or change nothing.
    assert!((1..rounds).contains(&sound), "{sound} of {rounds} inputs were sound");
}

/// Favours what bincode makes most of: small numbers, which pick variants, and the largest.
fn mutate(input: &mut Vec<u8>, rng: &mut StdRng) {
    let at = rng.random_range(0..=input.len());
    let (gone, new): (usize, Vec<u8>) = match rng.random_range(0..8) {
        0..3 => (1, vec![rng.random_range(0..24)]),
        3 => (1, vec![rng.random()]),
        4 => (1, [&[0xfd][..], &[0xff; 8]].concat()),
        5 => (4, vec![0xff; 4]),
        6 => (0, vec![rng.random_range(0..3)]),
        _ => (rng.random_range(1..16), Vec::new()),
    };
    input.splice(at..input.len().min(at + gone), new);
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime")
}
