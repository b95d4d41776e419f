//! JSON Lines. Flat records are a table like any other. A file with waveforms or lists goes to the gateway as the
//! payloads that it is, and only its local times are settled here.

use std::ops::ControlFlow;

use millrace_decode::csv::{Choices, JsonRecords, json_texts};
use millrace_decode::with_exact_times;

use super::{Import, Input, Upload, table};
use crate::cli::Failure;

pub fn import(flags: &Import, input: &Input<'_>, upload: &mut Upload<'_>) -> Result<(), Failure> {
    let unreadable = |why| input.failure(why);
    if let Some(records) = JsonRecords::new(|| input.rewound(), flags.encoding).map_err(unreadable)? {
        return table::import(records, flags, input, upload);
    } else if flags.choices != Choices::default() || flags.is_recording() {
        return Err(input.failure("it holds waveforms or lists, and is no table whose columns a flag could name"));
    }
    let style = flags.style();
    json_texts(input.rewound().map_err(unreadable)?, flags.encoding, |line, text| {
        let text = text.ok_or_else(|| "the line is longer than 14 MiB".to_owned());
        match text.and_then(|text| with_exact_times(text, &style)) {
            Ok(text) => upload.payload(line, &text, flags.sensor.as_deref()),
            Err(why) => {
                upload.reject(Some(line), why);
                ControlFlow::Continue(())
            }
        }
    })
    .map_err(unreadable)
}
