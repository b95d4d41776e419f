//! The views' file on its own, against a plain map: its rows, its size, a power cut, and what format 2 stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_model::{Span, Time};
use millrace_sql::{Row, Stored, Value};
use millrace_store::disk::{SimulatedDisk, Volume, WriteFault};
use millrace_store::tables::open_database;

use crate::block;
use crate::file::{Changes, NAME, RowKey, ViewFile, stored_row};
use crate::layout::LOOSE_ROWS;

type Rows = BTreeMap<RowKey, Vec<u8>>;

fn open(disk: &SimulatedDisk, views_size: u64) -> ViewFile {
    let volume = Volume::new(Arc::new(disk.clone()));
    volume.survey().unwrap();
    ViewFile::new(volume, views_size)
}

fn minute(number: i64) -> Time {
    Time::from_secs(1_735_689_600 + 60 * number)
}

/// A window of four aggregates. Every bit of three is noise, and so is every bit of the fourth unless it `counts`.
fn window(sensor: u32, start: i64, counts: bool, random: &mut fastrand::Rng) -> (RowKey, Option<Vec<u8>>) {
    let key = vec![Value::text(format!("line-{}/pump-{sensor}/temp", sensor % 7)), Value::Time(minute(start))];
    let mut row = key.clone();
    row.extend((0..3).map(|_| Value::Double(random.f64())));
    row.push(if counts { Value::Integer(random.i64(58..62)) } else { Value::Double(random.f64()) });
    let key = key.to_bytes();
    let row = stored_row(&key, &row);
    ((minute(start), key), Some(row))
}

fn read(file: &ViewFile, id: u64, span: Span) -> Rows {
    let mut rows = Rows::new();
    let visited = file.rows(&file.begin_read().unwrap(), id, span, |key, (_, row): (Row, _)| {
        assert!(rows.keys().next_back() < Some(key), "each row comes once, in order");
        rows.insert(key.clone(), stored_row(&key.1, &row.unwrap()));
        Ok(())
    });
    visited.unwrap();
    rows
}

fn apply(rows: &mut Rows, changes: &Changes) {
    for (key, row) in changes {
        match row {
            Some(row) => rows.insert(key.clone(), row.clone()),
            None => rows.remove(key),
        };
    }
}

#[test]
fn a_row_of_four_aggregates_takes_under_40_bytes_of_the_disk() {
    for (sensors, counts) in [(1, true), (200, true), (200, false), (5000, true)] {
        let mut random = fastrand::Rng::with_seed(1);
        let file = open(&SimulatedDisk::new(1, u64::MAX), 4 << 20);
        let rows = 80_000;
        for checkpoint in 0..20 {
            let numbers = checkpoint * rows / 20..(checkpoint + 1) * rows / 20;
            let changes = numbers.map(|at| window(at % sensors, (at / sensors).into(), counts, &mut random)).collect();
            file.commit(|writer| writer.set_rows(1, &changes, None)).unwrap();
        }
        let bytes = file.volume().allocated_bytes(NAME) as f64 / f64::from(rows);
        println!("{sensors} sensors, with a count: {counts}: {bytes:.1} bytes a row");
        assert!(bytes < 40.0, "{bytes} bytes with {sensors} sensors");
    }
}

#[test]
fn rows_are_set_deleted_and_dropped_as_in_a_map() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let file = open(&SimulatedDisk::new(seed, u64::MAX), 1 << 20);
        let sensors = [1, 3, 40, 3000][seed as usize];
        let minutes = 9000 / i64::from(sensors);
        let mut models = [Rows::new(), Rows::new()];
        for _ in 0..16 {
            let id = random.usize(..2);
            let (from, to) = (random.i64(0..minutes), random.i64(0..=minutes));
            if random.u8(..4) == 0 {
                let starts = minute(from.min(to))..minute(from.max(to));
                models[id].retain(|(start, _), _| !starts.contains(start));
                file.commit(|writer| writer.drop_windows(id as u64, starts)).unwrap();
            } else {
                let count = [1, 50, 4000][random.usize(..3)];
                let change = |_| {
                    let (key, row) = window(random.u32(..sensors), random.i64(from..minutes), true, &mut random);
                    (key, row.filter(|_| random.u8(..5) > 0))
                };
                let changes = (0..count).map(change).collect();
                apply(&mut models[id], &changes);
                file.commit(|writer| writer.set_rows(id as u64, &changes, None)).unwrap();
            }
            let span = Span { min: minute(to), max: minute(to + random.i64(0..=minutes / 3)) };
            let mut within = models[id].clone();
            within.retain(|(start, _), _| span.contains(*start));
            assert!(read(&file, id as u64, span) == within, "seed {seed}");
        }
        assert!([0, 1].map(|id| read(&file, id, Span::ALL)) == models, "seed {seed}");
    }
}

#[test]
fn late_rows_for_every_block_need_no_room_for_a_second_copy() {
    let mut random = fastrand::Rng::with_seed(2);
    let disk = SimulatedDisk::new(2, u64::MAX);
    let file = open(&disk, 2 << 20);
    let changes = (0..60_000).map(|at| window(0, at, true, &mut random)).collect();
    file.commit(|writer| writer.set_rows(1, &changes, None)).unwrap();
    assert!(file.volume().allocated_bytes(NAME) > 5 << 18);
    let late = (0..60).map(|at| window(0, at * 1000, true, &mut random)).collect();
    file.commit(|writer| writer.set_rows(1, &late, None)).unwrap();
    assert!(disk.peak().readings < 2 << 20, "{:?}", disk.peak());
}

#[test]
fn the_rows_of_format_2_are_read_backed_up_and_packed_wherever_the_power_is_cut() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut model = Rows::new();
    apply(&mut model, &(0..4500).map(|at| window(at as u32 % 3, at / 3, true, &mut random)).collect());
    let mut struck = 0;
    for operation in [1, 9, 20, 33, 47, 70, u64::MAX / 2] {
        let disk = SimulatedDisk::new(operation, u64::MAX);
        let file = open(&disk, 1 << 20);
        let (database, _) = open_database(file.volume(), NAME, 1 << 20).unwrap();
        let write = database.begin_write().unwrap();
        let mut table = write.open_table(LOOSE_ROWS).unwrap();
        for (id, ((start, key), row)) in
            model.iter().map(|row| (7, row)).chain(model.iter().take(1).map(|row| (8, row)))
        {
            table.insert((id, start.0, &key[..]), &row[..]).unwrap();
        }
        drop(table);
        write.commit().unwrap();
        drop(database);
        file.volume().sync_folder().unwrap();

        let mut backed_up = 0;
        let count = |packed: &[u8]| {
            backed_up += block::unpack(packed).unwrap().len();
            Ok(())
        };
        file.packed_blocks(&file.begin_read().unwrap(), 7, count).unwrap();
        assert_eq!(backed_up, model.len());
        disk.fail(operation, WriteFault::Dead);
        struck += u32::from(file.commit(|_| Ok(())).is_err());
        disk.fail(1, WriteFault::Dead);
        file.close();
        disk.cut_power();

        let file = open(&disk, 1 << 20);
        for _ in 0..2 {
            assert!(read(&file, 7, Span::ALL) == model && read(&file, 8, Span::ALL).len() == 1, "at {operation}");
            assert!(file.commit(|writer| writer.row_bytes(7)).unwrap() > 0);
        }
    }
    assert!((3..7).contains(&struck), "{struck} were cut short");
}
