//! `GET /api/v1/charts`: the rate charts, in the requested size and colors.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::routing::{MethodRouter, get};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, OpenApi, ToSchema};

use super::history::History;
use super::plot::{self, HexColor, Line, Pixels, SeriesName};
use crate::admin::error::ApiError;
use crate::admin::service::{StatsCollector, run_blocking};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ChartParams {
    width: Pixels,
    height: Pixels,
    labels: HexColor,
    received: HexColor,
    sent: HexColor,
    dropped: HexColor,
}

#[derive(Serialize, ToSchema)]
struct Chart {
    name: ChartName,
    svg: String,
    series: Vec<Series>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum ChartName {
    Messages,
    Bytes,
    Drops,
}

/// Rates per second.
#[derive(Serialize, ToSchema)]
struct Series {
    name: SeriesName,
    latest: f64,
    peak: f64,
}

#[derive(OpenApi)]
#[openapi(paths(get_charts), components(schemas(Pixels, HexColor)))]
pub struct ChartsDoc;

/// Also starts the sampling, so that the first request already has a history.
pub fn build_charts_route<S>(collector: &Arc<StatsCollector>) -> MethodRouter<S> {
    get(get_charts).with_state(History::start_sampling(collector))
}

/// Renders the dashboard's charts of the last 10 minutes as SVG.
#[utoipa::path(
    get, path = "/api/v1/charts", operation_id = "charts",
    params(ChartParams),
    responses((status = 200, description = "OK", body = Vec<Chart>)),
)]
async fn get_charts(
    State(history): State<Arc<Mutex<History>>>,
    params: Result<Query<ChartParams>, QueryRejection>,
) -> Result<Json<[Chart; 3]>, ApiError> {
    let (params, history) = (params?.0, history.lock().clone());
    Ok(Json(run_blocking(move || params.draw(&history)).await))
}

impl ChartParams {
    fn draw(&self, history: &History) -> [Chart; 3] {
        let line = |name, color, counter| Line {
            name,
            color,
            points: history.compute_rates(counter),
        };
        let traffic = |received, sent| {
            [
                line(SeriesName::Received, self.received, received),
                line(SeriesName::Sent, self.sent, sent),
            ]
        };
        let messages = traffic(
            |counters| counters.messages_received,
            |counters| counters.messages_sent,
        );
        let bytes = traffic(
            |counters| counters.bytes_received,
            |counters| counters.bytes_sent,
        );
        let drops = [line(SeriesName::Dropped, self.dropped, |counters| {
            counters.dropped
        })];
        [
            self.build_chart(ChartName::Messages, &messages),
            self.build_chart(ChartName::Bytes, &bytes),
            self.build_chart(ChartName::Drops, &drops),
        ]
    }

    fn build_chart(&self, name: ChartName, lines: &[Line]) -> Chart {
        let series = |line: &Line| Series {
            name: line.name,
            latest: line.points.last().map_or(0.0, |point| point.per_second),
            peak: line.peak(),
        };
        Chart {
            name,
            svg: plot::render_svg(self.width, self.height, self.labels, lines),
            series: lines.iter().map(series).collect(),
        }
    }
}
