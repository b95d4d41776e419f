//! Wrong clocks, on the gateway and on devices.
