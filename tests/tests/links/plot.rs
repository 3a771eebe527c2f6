//! Draws goodput against offered load.

const STYLES: [(&str, &str); 2] = [("#0072b2", "none"), ("#d55e00", "6 4")];

/// Load is on a logarithmic scale.
fn x(load: f64) -> f64 {
    (180.0 + 100.0 * load.log2()).round()
}

fn y(share: f64) -> f64 {
    (290.0 - 240.0 * share).round()
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>"#)
}

fn line(points: &[(f64, f64)], (colour, dashes): (&str, &str)) -> String {
    let points = points.iter().map(|(x, y)| format!("{x},{y}")).collect::<Vec<_>>().join(" ");
    format!(
        r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="1.5" stroke-dasharray="{dashes}"/>"#
    )
}

/// An SVG image of labelled curves. Each point is a load and a goodput, as shares of the link's rate.
pub(crate) fn goodput(curves: &[(&str, Vec<(f64, f64)>); 2]) -> String {
    let mut parts = vec![
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 560 345" width="560" font-family="sans-serif" font-size="13">"#.into(),
        r#"<rect width="560" height="345" fill="white"/>"#.into(),
        text(295.0, 26.0, "middle", "Goodput of 1 KiB messages, as a share of a 48 kbit/s link with 2% loss"),
        text(295.0, 332.0, "middle", "Offered load, in multiples of the link's rate"),
    ];
    for share in [0.0, 0.25, 0.5, 0.75, 1.0] {
        parts.push(line(&[(60.0, y(share)), (530.0, y(share))], ("#ddd", "none")));
        parts.push(text(54.0, y(share) + 4.0, "end", &format!("{}%", share * 100.0)));
    }
    parts.extend(curves[0].1.iter().map(|&(load, _)| text(x(load), 309.0, "middle", &load.to_string())));
    for (((label, curve), style), row) in curves.iter().zip(STYLES).zip(0..) {
        let points: Vec<_> = curve.iter().map(|&(load, share)| (x(load), y(share))).collect();
        parts.push(line(&points, style));
        parts.extend(
            points.iter().map(|(x, y)| format!(r#"<circle cx="{x}" cy="{y}" r="3" fill="{}"/>"#, style.0)),
        );
        let height = 192.0 + 20.0 * f64::from(row);
        parts.push(line(&[(330.0, height), (360.0, height)], style));
        parts.push(text(368.0, height + 4.0, "start", label));
    }
    parts.join("\n") + "\n</svg>\n"
}
