//! Draws recorded rows as SVG images.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use plotters::{
    coord::Shift,
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};
use waypost::bench::Latency;

use super::{row::Row, system::System};
use crate::table::{time, whole};

const WIDTH: u32 = 720;
/// The heights of a title and of a bar.
const TITLE: u32 = 26;
const BAR: u32 = 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What --record wrote. Of a workload's rows for one system, the last counts
    record: PathBuf,
    /// The folder for throughput.svg and latency.svg
    #[arg(long, default_value = ".")]
    into: PathBuf,
}

/// A title, and each system's bar with its length and its label.
type Group = (String, Vec<(System, f64, String)>);

pub(crate) fn run(args: &Args) -> Result<()> {
    let text = fs::read_to_string(&args.record);
    let text = text.with_context(|| format!("cannot read {}", args.record.display()))?;
    let mut workloads = BTreeMap::<_, BTreeMap<System, Row>>::new();
    for row in serde_json::Deserializer::from_str(&text).into_iter::<Row>() {
        let row = row.context("that is not a record of comparisons")?;
        workloads.entry((row.three_nodes, row.case)).or_default().insert(row.system, row);
    }
    ensure!(!workloads.is_empty(), "{} holds no rows", args.record.display());

    let (mut rates, mut times) = (Vec::new(), Vec::new());
    for ((three_nodes, case), rows) in &workloads {
        let title = format!("{}{case}", if *three_nodes { "Three nodes: " } else { "" });
        if !case.is_paced() {
            rates.push((title, rows.values().map(|row| (row.system, row.rate, whole(row.rate))).collect()));
            continue;
        }
        for (place, percentile) in ["p50", "p90", "p99", "p99.9"].into_iter().enumerate() {
            let bar = |row: &Row| {
                let Latency { p50, p90, p99, p999, .. } = row.latency;
                let took = [p50, p90, p99, p999][place];
                (
                    row.system,
                    took.as_secs_f64(),
                    if row.is_cut { "did not keep up".into() } else { time(took) },
                )
            };
            times.push((format!("{title}: {percentile}"), rows.values().map(bar).collect()));
        }
    }
    draw(&args.into.join("throughput.svg"), "Messages per second. Each group has its own scale", &rates)?;
    draw(
        &args.into.join("latency.svg"),
        "From due to received: shorter is better. Each group has its own scale",
        &times,
    )
}

/// Without groups, it leaves the file alone.
fn draw(path: &Path, title: &str, groups: &[Group]) -> Result<()> {
    if groups.is_empty() {
        return Ok(());
    }
    let image = SVGBackend::new(path, (WIDTH, 2 * TITLE + groups.iter().map(height).sum::<u32>()))
        .into_drawing_area();
    image.fill(&WHITE)?;
    let mut rest = image.margin(8, 8, 12, 12).titled(title, ("sans-serif", 19))?;
    for group in groups {
        let area;
        (area, rest) = rest.split_vertically(height(group));
        draw_group(&area, group)?;
    }
    image.present().with_context(|| format!("cannot write {}", path.display()))?;
    println!("{}", path.display());
    Ok(())
}

fn height((_, bars): &Group) -> u32 {
    TITLE + BAR * bars.len() as u32
}

fn draw_group(area: &DrawingArea<SVGBackend, Shift>, (title, bars): &Group) -> Result<()> {
    let font = TextStyle::from(("sans-serif", 16)).pos(Pos::new(HPos::Left, VPos::Center));
    area.draw_text(title, &font, (0, TITLE as i32 - 10))?;
    let longest = bars.iter().map(|bar| bar.1).fold(f64::MIN_POSITIVE, f64::max);
    // The margins are for the names and the labels.
    let mut chart = ChartBuilder::on(area)
        .margin_top(TITLE)
        .margin_left(80)
        .margin_right(100)
        .build_cartesian_2d(0.0..longest, bars.len() as f64..0.0)?;
    for ((system, length, label), place) in bars.iter().zip((0..).map(f64::from)) {
        let colour = match system {
            System::Waypost => RGBColor(0x00, 0x72, 0xb2),
            System::Nats => RGBColor(0xd5, 0x5e, 0x00),
            System::Valkey => RGBColor(0x99, 0x99, 0x99),
        };
        chart.draw_series([Rectangle::new([(0.0, place + 0.1), (*length, place + 0.9)], colour.filled())])?;
        let texts = [(0.0, -68, system.to_string()), (*length, 6, label.clone())];
        chart.draw_series(texts.map(|(x, shift, text)| {
            EmptyElement::at((x, place + 0.5)) + Text::new(text, (shift, 0), &font)
        }))?;
    }
    Ok(())
}
