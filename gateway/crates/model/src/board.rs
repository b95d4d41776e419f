//! A board: the trends and values that somebody has chosen to see together, as on a wall.
//!
//! It is stored as a definition, so its JSON is a stored format: add fields with a default, and rename none.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::settings::Period;
use super::{NameError, check_name};

const NAME_CHARACTERS_MAX: usize = 80;
const ITEMS_MAX: usize = 24;
const TREND_SENSORS_MAX: usize = 6;
const SPAN_MIN: Duration = Duration::from_secs(60);
const SPAN_MAX: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Board {
    pub name: String,
    /// How far back its trends reach, such as `8h`.
    #[schema(value_type = String)]
    pub span: Period,
    pub items: Vec<BoardItem>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BoardItem {
    pub kind: BoardItemKind,
    /// Exact names: one for a value, and up to six for a trend.
    pub sensors: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum BoardItemKind {
    Value,
    Trend,
}

#[derive(Debug, thiserror::Error)]
pub enum BoardError {
    #[error("a board's name has 1 to {NAME_CHARACTERS_MAX} printable characters, and not only dots and spaces")]
    Name,
    #[error("a board's `span` is from 1m to 366d")]
    Span,
    #[error("a board has at most {ITEMS_MAX} items")]
    Items,
    #[error("items.{0}: a value has one sensor, and a trend has 1 to {TREND_SENSORS_MAX}")]
    Sensors(usize),
    #[error("items.{0}: {1}")]
    Sensor(usize, NameError),
}

impl Board {
    pub fn check(&self) -> Result<(), BoardError> {
        // A browser takes `.` and `..` out of a path, so it could never ask for such a board.
        let is_blank = self.name.chars().all(|character| character == '.' || character.is_whitespace());
        if is_blank || self.name.chars().count() > NAME_CHARACTERS_MAX || self.name.chars().any(char::is_control) {
            return Err(BoardError::Name);
        }
        if !(SPAN_MIN..=SPAN_MAX).contains(&self.span.0) {
            return Err(BoardError::Span);
        }
        if self.items.len() > ITEMS_MAX {
            return Err(BoardError::Items);
        }
        for (index, item) in self.items.iter().enumerate() {
            let most = if item.kind == BoardItemKind::Trend { TREND_SENSORS_MAX } else { 1 };
            if !(1..=most).contains(&item.sensors.len()) {
                return Err(BoardError::Sensors(index));
            }
            for sensor in &item.sensors {
                check_name(sensor).map_err(|error| BoardError::Sensor(index, error))?;
            }
        }
        Ok(())
    }
}
