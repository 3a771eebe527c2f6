//! Draws `top`. All of it fits 80 by 24.

use bytesize::ByteSize;
use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Color, Style, Stylize},
    text::{Line, Span},
    widgets::{Block, Paragraph, RenderDirection, Row, Sparkline, Table, Wrap},
};
use waypost_client::{
    Flow,
    inspect::{Order, OutboxRow, roughly},
};

use super::screen::{GRAPHS, Screen};
use crate::{inspect::values::age, layout::counted};

pub(super) const HEADS: [&str; 7] = ["OUTBOX", "BACKLOG", "SIZE", "AGE", "UNACKED", "IN/s", "OUT/s"];
/// The least that is left for names.
const NAME_WIDTH: u16 = 12;

fn rate(per_second: f64) -> String {
    match per_second {
        1e6.. => format!("{:.1}M", per_second / 1e6),
        1e4.. => format!("{:.0}k", per_second / 1e3),
        0.05..10.0 => format!("{per_second:.1}"),
        _ => format!("{per_second:.0}"),
    }
}

pub(super) fn cells(row: &OutboxRow) -> [String; 7] {
    [
        row.name.to_string(),
        row.backlog.load.count.to_string(),
        ByteSize(row.backlog.load.bytes).to_string(),
        row.backlog.oldest.map_or("-".into(), |oldest| roughly(age(oldest))),
        row.unacknowledged.map_or("-".into(), |count| count.to_string()),
        rate(row.incoming),
        rate(row.outgoing),
    ]
}

pub(super) fn draw(frame: &mut Frame, screen: &mut Screen) {
    // Graphs give way on a low screen, and to an outbox that is open.
    let graphs = if screen.opened.is_some() || frame.area().height < 14 {
        0
    } else {
        (frame.area().height / 4).min(10)
    };
    let heights =
        [Constraint::Length(2), Constraint::Length(graphs), Constraint::Fill(1), Constraint::Length(1)];
    let [head, graphs, body, foot] = Layout::vertical(heights).areas(frame.area());
    frame.render_widget(heading(screen), head);
    draw_graphs(frame, screen, graphs);
    let keys = if let Some(opened) = &screen.opened {
        let lines: Vec<_> = opened.lines.iter().map(Line::raw).collect();
        let text = Paragraph::new(lines).wrap(Wrap { trim: false }).scroll((opened.scroll, 0));
        frame.render_widget(text.block(Block::bordered().title(format!(" {} ", opened.name))), body);
        "↑↓ scroll   esc back   q quit"
    } else {
        draw_outboxes(frame, screen, body);
        "sort by: b backlog  a age  r rate   ↑↓ select   enter why   q quit"
    };
    frame.render_widget(keys.dim(), foot);
}

fn heading(screen: &Screen) -> Paragraph<'static> {
    let overview = &screen.overview;
    let (up, all) = (overview.up().count(), overview.nodes.len());
    let connections = counted(overview.total(|node| node.connections), "connection");
    let mut first = Line::from(vec!["waypost".bold(), format!("  {up}/{all} nodes  {connections}  ").into()]);
    let alarms = [
        (!screen.is_connected, "DISCONNECTED "),
        (!overview.leaderless().is_empty(), "NO QUORUM "),
        (overview.up().any(|(_, node)| node.flow != Flow::Open), "PAUSED "),
        (overview.up().any(|(_, node)| node.is_full), "FULL "),
        (overview.up().any(|(_, node)| node.stuck.is_some()), "STUCK "),
    ];
    first.extend(
        alarms.into_iter().filter(|(is_on, _)| *is_on).map(|(_, word)| Span::from(word).red().bold()),
    );
    let outboxes = counted(overview.total(|node| node.backlogged), "outbox");
    Paragraph::new(vec![first, format!("in {outboxes}: {}", overview.backlog_text()).into()])
}

fn draw_graphs(frame: &mut Frame, screen: &Screen, area: Rect) {
    let areas: [_; GRAPHS.len()] = Layout::horizontal(GRAPHS.map(|_| Constraint::Fill(1))).areas(area);
    for (index, colour) in [Color::Cyan, Color::Green, Color::Red].into_iter().enumerate() {
        let rates =
            screen.rates.iter().map(|rates| rates[index]).take(areas[index].width.saturating_sub(2).into());
        let (now, peak) = (rates.clone().next().unwrap_or(0.0), rates.clone().fold(0.0, f64::max));
        let title = format!(" {} {}/s ", GRAPHS[index].0, rate(now));
        let frame_line = Block::bordered()
            .title(title)
            .title_bottom(Line::from(format!(" peak {} ", rate(peak))).right_aligned());
        let bars = Sparkline::default()
            .data(rates.map(|rate| (rate * 100.0) as u64))
            .direction(RenderDirection::RightToLeft);
        frame.render_widget(bars.style(colour).block(frame_line), areas[index]);
    }
}

fn draw_outboxes(frame: &mut Frame, screen: &mut Screen, area: Rect) {
    let row = |cells: [String; 7]| {
        Row::new(cells.into_iter().enumerate().map(|(column, cell)| match column {
            0 => Line::from(cell),
            _ => Line::from(cell).right_aligned(),
        }))
    };
    let mut heads = HEADS.map(String::from);
    heads[match screen.order {
        Order::Backlog => 1,
        Order::Age => 3,
        Order::Rate => 5,
    }]
    .insert(0, '▼');
    // A column is left out rather than squeezed, which would cut its numbers.
    let mut room = area.width.saturating_sub(NAME_WIDTH);
    let numbers = [9, 10, 8, 8, 6, 6].into_iter().map_while(|width| {
        room = room.checked_sub(width + 1)?;
        Some(Constraint::Length(width))
    });
    let widths = std::iter::once(Constraint::Fill(1)).chain(numbers);
    let table = Table::new(screen.overview.outboxes.iter().map(cells).map(row), widths);
    let table = table.header(row(heads).bold()).row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(table, area, &mut screen.table);
}
