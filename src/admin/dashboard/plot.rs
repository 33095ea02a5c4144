//! Draws rates over time as SVG. No text in it comes from a client or a request.

use plotters::coord::Shift;
use plotters::prelude::*;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::history::{MAX_AGE, Point};

/// The possible lengths of the time axis. A chart uses the shortest that fits its history.
const AXIS_SECONDS: [i32; 4] = [60, 120, 240, MAX_AGE.as_secs() as i32];

/// The width or height of a chart.
#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(try_from = "u32")]
#[schema(minimum = 100, maximum = 2000)]
pub struct Pixels(u32);

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(value_type = String, pattern = "^#[0-9a-fA-F]{6}$")]
pub struct HexColor(RGBColor);

#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SeriesName {
    Received,
    Sent,
    Dropped,
}

pub struct Line {
    pub name: SeriesName,
    pub color: HexColor,
    /// The oldest first.
    pub points: Vec<Point>,
}

/// The background is transparent.
pub fn render_svg(width: Pixels, height: Pixels, labels: HexColor, lines: &[Line]) -> String {
    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (width.0, height.0)).into_drawing_area();
    draw(area, labels.0, lines).expect("writing to a string does not fail");
    svg
}

fn draw(
    area: DrawingArea<SVGBackend<'_>, Shift>,
    labels: RGBColor,
    lines: &[Line],
) -> Result<(), DrawingAreaErrorKind<std::io::Error>> {
    let to_coordinates =
        |point: &Point| (-(point.age.as_secs_f64().round() as i32), point.per_second);
    let starts = lines.iter().filter_map(|line| line.points.first());
    let oldest = starts
        .map(|point| -to_coordinates(point).0)
        .max()
        .unwrap_or(0);
    let span = AXIS_SECONDS
        .into_iter()
        .find(|&span| span >= oldest)
        .unwrap_or(oldest);
    let max_rate = lines.iter().map(Line::peak).fold(2.0, f64::max) * 1.08;

    let mut chart = ChartBuilder::on(&area)
        .margin_top(8)
        .margin_right(16)
        .x_label_area_size(20)
        .y_label_area_size(40)
        .build_cartesian_2d(
            (-span..0).with_key_points(vec![-span, -span / 2, 0]),
            0.0..max_rate,
        )?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .y_labels(5)
        .max_light_lines(0)
        .bold_line_style(labels.mix(0.18))
        .axis_style(TRANSPARENT)
        .set_all_tick_mark_size(3)
        .label_style(("system-ui, sans-serif", 14).into_font().color(&labels))
        .x_label_formatter(&|&seconds| format_time_label(-seconds))
        .y_label_formatter(&|&rate| format_rate_label(rate))
        .draw()?;
    for Line { color, points, .. } in lines {
        let series = AreaSeries::new(points.iter().map(to_coordinates), 0.0, color.0.mix(0.1));
        chart.draw_series(series.border_style(color.0.stroke_width(2)))?;
    }
    area.present()
}

fn format_time_label(age: i32) -> String {
    match age {
        0 => "now".into(),
        ..60 => format!("−{age} s"),
        _ => format!("−{} min", age / 60),
    }
}

fn format_rate_label(rate: f64) -> String {
    let units = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (unit, suffix) = (units.into_iter().find(|&(unit, _)| rate >= unit)).unwrap_or((1.0, ""));
    format!("{}{suffix}", (rate / unit * 10.0).round() / 10.0)
}

impl Line {
    pub fn peak(&self) -> f64 {
        let rates = self.points.iter().map(|point| point.per_second);
        rates.fold(0.0, f64::max)
    }
}

impl TryFrom<u32> for Pixels {
    type Error = &'static str;

    fn try_from(pixels: u32) -> Result<Self, Self::Error> {
        match pixels {
            100..=2000 => Ok(Self(pixels)),
            _ => Err("expected an integer from 100 to 2000"),
        }
    }
}

impl TryFrom<String> for HexColor {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_hex = |digits: &&str| digits.len() == 6 && !digits.starts_with('+');
        let digits = text.strip_prefix('#').filter(is_hex);
        let number = digits.and_then(|digits| u32::from_str_radix(digits, 16).ok());
        let [_, red, green, blue] = number
            .ok_or("expected a color in the form #rrggbb")?
            .to_be_bytes();
        Ok(Self(RGBColor(red, green, blue)))
    }
}
