//! Which requests read a device's points.
//!
//! Neighbours share a request, no request is longer than the device allows, no gap is read unless the config says so,
//! and no value is parted between two requests, where it could change in between. Nothing here does I/O.

use std::ops::Range;

use super::Extent;
use super::point::Point;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub registers_max: u16,
    pub bits_max: u16,
    /// The most registers or bits in a row that may be read though no point wants them.
    pub gap_max: u16,
}

impl Limits {
    fn count_max(self, table: super::Table) -> u16 {
        if table.holds_bits() { self.bits_max } else { self.registers_max }
    }
}

/// As much of a point as must come in one reply: all of a value, or some samples of a waveform.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub extent: Extent,
    pub point: usize,
    /// Where it lies among its point's bytes.
    pub first_byte: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub extent: Extent,
    /// Of [`Plan::pieces`].
    pub pieces: Range<usize>,
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// In order of table and address.
    pub pieces: Vec<Piece>,
    limits: Limits,
}

impl Plan {
    pub fn new(points: &[Point], limits: Limits) -> Plan {
        let mut pieces = Vec::new();
        for (index, point) in points.iter().enumerate() {
            let table = point.table;
            let value_cells = u32::from(point.value_cells);
            let piece_values = u32::from(limits.count_max(table)) / value_cells;
            for first in (0..point.values).step_by(piece_values as usize) {
                let skipped = first * value_cells;
                let count = piece_values.min(point.values - first) * value_cells;
                let extent = Extent { table, address: point.address + skipped as u16, count: count as u16 };
                pieces.push(Piece { extent, point: index, first_byte: skipped as usize * table.cell_bytes() });
            }
        }
        pieces.sort_by_key(|piece| piece.extent);
        Plan { pieces, limits }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.gather(0..self.pieces.len())
    }

    /// Smaller requests for the same pieces, or `None` if they all lie at the very same place.
    pub fn split(&self, request: &Request) -> Option<Vec<Request>> {
        let Range { start, end } = request.pieces;
        let cuts = (start + 1..end).filter(|&cut| self.pieces[cut - 1].extent != self.pieces[cut].extent);
        let cut = cuts.min_by_key(|cut| cut.abs_diff(start.midpoint(end)))?;
        Some([self.gather(start..cut), self.gather(cut..end)].concat())
    }

    fn gather(&self, pieces: Range<usize>) -> Vec<Request> {
        let mut requests: Vec<Request> = Vec::new();
        for index in pieces {
            let next = self.pieces[index].extent;
            match requests.last_mut().and_then(|last| Some((self.join(last.extent, next)?, last))) {
                Some((joined, last)) => (last.extent, last.pieces.end) = (joined, index + 1),
                None => requests.push(Request { extent: next, pieces: index..index + 1 }),
            }
        }
        requests
    }

    fn join(&self, first: Extent, next: Extent) -> Option<Extent> {
        let near = u32::from(next.address) <= first.end() + u32::from(self.limits.gap_max);
        let count = first.end().max(next.end()) - u32::from(first.address);
        let fits = count <= u32::from(self.limits.count_max(first.table));
        (first.table == next.table && near && fits).then_some(Extent { count: count as u16, ..first })
    }
}
