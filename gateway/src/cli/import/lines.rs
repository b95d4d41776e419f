//! JSON Lines, which the gateway reads as it reads any payload. Only local times are settled here.

use std::io;

use millrace_decode::text::{Lines, legacy_text};
use millrace_decode::{is_indented_json, with_exact_times};
use millrace_model::MESSAGE_BYTES_MAX;

use super::{Import, Input, Upload};
use crate::cli::Failure;

/// So that a line fits into one request beside those before it.
const LINE_BYTES_MAX: usize = MESSAGE_BYTES_MAX - (2 << 20);

pub fn import(flags: &Import, input: &Input<'_>, upload: &mut Upload) -> Result<(), Failure> {
    let unreadable = |why: io::Error| input.failure(why);
    let mut lines =
        Lines::new(input.rewound().map_err(unreadable)?, flags.encoding, LINE_BYTES_MAX).map_err(unreadable)?;
    let style = flags.style();
    let head = lines.peek(4096).map_err(unreadable)?;
    if head.contains(&b'\n') && is_indented_json(head) {
        let document = lines.peek(LINE_BYTES_MAX + 1).map_err(unreadable)?;
        if document.len() > LINE_BYTES_MAX {
            return Err(
                input.failure("one JSON document may reach 14 MiB: write a record on each line, as `jq -c '.[]'` does")
            );
        }
        let document = legacy_text(document);
        return upload.whole(with_exact_times(&document, &style).map_err(|why| input.failure(why))?.as_bytes());
    }
    while let Some(line) = lines.next_line().map_err(unreadable)? {
        let Some(text) = line.bytes.map(legacy_text) else {
            upload.reject(Some(line.number), "the line is longer than 14 MiB".to_owned());
            continue;
        };
        match with_exact_times(text.trim_matches(['\u{feff}', '\u{1a}', ' ', '\t']), &style) {
            Ok(text) if text.is_empty() => {}
            Ok(text) => upload.line(line.number, |out| out.extend(text.as_bytes()))?,
            Err(why) => upload.reject(Some(line.number), why),
        }
    }
    Ok(())
}
