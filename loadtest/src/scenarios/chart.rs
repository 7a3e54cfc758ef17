//! SVG charts, drawn only when a folder is named for them.

use std::path::PathBuf;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::Settings;
use super::measure::Spread;

const SIZE: (u32, u32) = (860, 380);
const FONT: &str = "sans-serif";
/// Told apart with any kind of colour vision.
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115), RGBColor(110, 110, 110)];

fn file(settings: &Settings, name: &str) -> Result<Option<PathBuf>> {
    let Some(folder) = &settings.charts else { return Ok(None) };
    std::fs::create_dir_all(folder)?;
    Ok(Some(folder.join(format!("{name}.svg"))))
}

/// Each series has one value for each second.
pub fn over_time(settings: &Settings, name: &str, title: &str, unit: &str, series: &[(&str, Vec<f64>)]) -> Result<()> {
    let Some(file) = file(settings, name)? else { return Ok(()) };
    let seconds = series.iter().map(|(_, values)| values.len()).max().unwrap_or(0);
    let top = series.iter().flat_map(|(_, values)| values).copied().fold(1.0, f64::max);
    let area = SVGBackend::new(&file, SIZE).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption(title, (FONT, 20))
        .margin(14)
        .x_label_area_size(40)
        .y_label_area_size(64)
        .build_cartesian_2d(0..seconds.max(1), 0.0..top * 1.3)?;
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(1).light_line_style(TRANSPARENT).bold_line_style(BLACK.mix(0.08)).label_style((FONT, 15));
    mesh.x_desc("seconds").y_desc(unit).y_label_formatter(&|value| format!("{value:.0}")).draw()?;
    for ((label, values), colour) in series.iter().zip(COLOURS) {
        let line = colour.stroke_width(2);
        let drawn = chart.draw_series(LineSeries::new(values.iter().copied().enumerate(), line))?;
        drawn.label(*label).legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], line));
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperLeft).background_style(WHITE).label_font((FONT, 15)).draw()?;
    Ok(area.present()?)
}

pub fn bars(settings: &Settings, name: &str, title: &str, bars: &[(&str, Spread)]) -> Result<()> {
    const ROW: i32 = 36;
    const LEFT: i32 = 290;
    let Some(file) = file(settings, name)? else { return Ok(()) };
    let area = SVGBackend::new(&file, (SIZE.0, (ROW * (bars.len() as i32 + 2)) as u32)).into_drawing_area();
    area.fill(&WHITE)?;
    let text = |size, side| TextStyle::from((FONT, size)).pos(Pos::new(side, VPos::Center));
    area.draw_text(title, &text(20, HPos::Center), (SIZE.0 as i32 / 2, ROW * 2 / 3))?;
    let top = bars.iter().map(|(_, bar)| bar.highest).fold(1.0, f64::max);
    let x = |value: f64| LEFT + (value / top * f64::from(SIZE.0 as i32 - LEFT - 80)) as i32;
    for ((label, bar), row) in bars.iter().zip(2..) {
        let y = row * ROW - ROW / 4;
        area.draw_text(label, &text(17, HPos::Right), (LEFT - 10, y))?;
        area.draw(&Rectangle::new([(LEFT, y - 11), (x(bar.median), y + 11)], COLOURS[0].mix(0.7).filled()))?;
        area.draw(&PathElement::new([(x(bar.lowest), y), (x(bar.highest), y)], BLACK.stroke_width(2)))?;
        area.draw_text(&format!("{:.0}", bar.median), &text(17, HPos::Left), (x(bar.highest) + 8, y))?;
    }
    Ok(area.present()?)
}
