//! Many sensors, deleted sensors, and readers that must not slow the writer.
