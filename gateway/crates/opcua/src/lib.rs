//! The OPC UA client.
