//! State by sensor number, which takes room only for the sensors that are there.
//!
//! Numbers are never reused, so purging deleted sensors leaves holes among them. A hole costs half a byte.

use std::ops::{Index, IndexMut};

const PAGE_NUMBERS: usize = u64::BITS as usize;
const ABSENT: &str = "the sensor is in the map";

/// The items of 64 consecutive numbers.
#[derive(Clone, Debug)]
struct Page<T> {
    /// A bit for each number that has an item.
    present: u64,
    /// In the order of their numbers.
    items: Vec<T>,
}

impl<T> Page<T> {
    #[inline(always)]
    fn has(&self, bit: usize) -> bool {
        self.present >> bit & 1 == 1
    }

    /// Where the item of this bit is, or would go.
    #[inline(always)]
    fn index_of(&self, bit: usize) -> usize {
        (self.present & ((1 << bit) - 1)).count_ones() as usize
    }

    /// Whether it has no hole before its last item. Most pages have none, and an item is then found without counting.
    #[inline(always)]
    fn is_dense(&self) -> bool {
        self.present & self.present.wrapping_add(1) == 0
    }

    #[inline(always)]
    fn get(&self, bit: usize) -> Option<&T> {
        if self.is_dense() { self.items.get(bit) } else { self.get_among_holes(bit) }
    }

    #[inline(always)]
    fn get_mut(&mut self, bit: usize) -> Option<&mut T> {
        if self.is_dense() { self.items.get_mut(bit) } else { self.get_mut_among_holes(bit) }
    }

    #[cold]
    fn get_among_holes(&self, bit: usize) -> Option<&T> {
        self.has(bit).then(|| &self.items[self.index_of(bit)])
    }

    #[cold]
    fn get_mut_among_holes(&mut self, bit: usize) -> Option<&mut T> {
        let index = self.index_of(bit);
        self.has(bit).then(|| &mut self.items[index])
    }
}

/// Keyed by [`SensorId::index`](super::SensorId::index), and iterated in that order.
#[derive(Clone, Debug)]
pub struct SensorMap<T> {
    pages: Vec<Page<T>>,
    count: usize,
    end: usize,
}

impl<T> Default for SensorMap<T> {
    fn default() -> SensorMap<T> {
        SensorMap { pages: Vec::new(), count: 0, end: 0 }
    }
}

impl<T> SensorMap<T> {
    /// How many items there are. It is no bound on their numbers: see [`SensorMap::end`].
    pub fn count(&self) -> usize {
        self.count
    }

    /// One more than the highest number that it has ever held.
    pub fn end(&self) -> usize {
        self.end
    }

    #[inline(always)]
    pub fn contains(&self, number: usize) -> bool {
        self.pages.get(number / PAGE_NUMBERS).is_some_and(|page| page.has(number % PAGE_NUMBERS))
    }

    #[inline(always)]
    pub fn get(&self, number: usize) -> Option<&T> {
        self.pages.get(number / PAGE_NUMBERS)?.get(number % PAGE_NUMBERS)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, number: usize) -> Option<&mut T> {
        self.pages.get_mut(number / PAGE_NUMBERS)?.get_mut(number % PAGE_NUMBERS)
    }

    #[inline(always)]
    pub fn get_or_insert_with(&mut self, number: usize, make: impl FnOnce() -> T) -> &mut T {
        if !self.contains(number) {
            return self.insert_new(number, make());
        }
        &mut self[number]
    }

    /// A call of its own, so that the lookup before it need not be done again after it.
    #[cold]
    fn insert_new(&mut self, number: usize, item: T) -> &mut T {
        self.insert(number, item);
        &mut self[number]
    }

    /// Replaces the item that was there, if any.
    pub fn insert(&mut self, number: usize, item: T) {
        if let Some(held) = self.get_mut(number) {
            *held = item;
            return;
        }
        self.end = self.end.max(number + 1);
        self.pages.resize_with(self.end.div_ceil(PAGE_NUMBERS), || Page { present: 0, items: Vec::new() });
        let bit = number % PAGE_NUMBERS;
        let page = &mut self.pages[number / PAGE_NUMBERS];
        page.items.insert(page.index_of(bit), item);
        page.present |= 1 << bit;
        debug_assert_eq!(page.items.len(), page.present.count_ones() as usize);
        self.count += 1;
    }

    pub fn remove(&mut self, number: usize) -> Option<T> {
        let bit = number % PAGE_NUMBERS;
        let page = self.pages.get_mut(number / PAGE_NUMBERS).filter(|page| page.has(bit))?;
        let item = page.items.remove(page.index_of(bit));
        page.present &= !(1 << bit);
        if page.items.len() <= page.items.capacity() / 2 {
            page.items.shrink_to_fit();
        }
        self.count -= 1;
        Some(item)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        self.pages.iter().flat_map(|page| &page.items)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.pages.iter_mut().flat_map(|page| &mut page.items)
    }

    /// The items from number `first` on, each with its number.
    pub fn entries_from(&self, first: usize) -> impl Iterator<Item = (usize, &T)> {
        let pages = self.pages.iter().enumerate().skip(first / PAGE_NUMBERS);
        let entries = pages.filter(|(_, page)| page.present != 0).flat_map(|(index, page)| {
            let bits = (0..PAGE_NUMBERS).filter(|bit| page.has(*bit));
            bits.map(move |bit| index * PAGE_NUMBERS + bit).zip(&page.items)
        });
        entries.skip_while(move |(number, _)| *number < first)
    }

    /// A copy, so that the map may change during a loop over them.
    pub fn numbers(&self) -> Vec<usize> {
        self.entries_from(0).map(|(number, _)| number).collect()
    }
}

impl<T: PartialEq> PartialEq for SensorMap<T> {
    fn eq(&self, other: &SensorMap<T>) -> bool {
        self.entries_from(0).eq(other.entries_from(0))
    }
}

impl<T> FromIterator<(usize, T)> for SensorMap<T> {
    fn from_iter<I: IntoIterator<Item = (usize, T)>>(entries: I) -> SensorMap<T> {
        let mut map = SensorMap::default();
        for (number, item) in entries {
            map.insert(number, item);
        }
        map
    }
}

impl<T> Index<usize> for SensorMap<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, number: usize) -> &T {
        self.get(number).expect(ABSENT)
    }
}

impl<T> IndexMut<usize> for SensorMap<T> {
    #[inline(always)]
    fn index_mut(&mut self, number: usize) -> &mut T {
        self.get_mut(number).expect(ABSENT)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_sensor_map_behaves_as_an_ordered_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut map: SensorMap<usize> = (0..200).map(|number| (number, number)).collect();
        let mut model: BTreeMap<usize, usize> = (0..200).map(|number| (number, number)).collect();
        for step in 0..3000 {
            let number = random.usize(..300);
            if random.bool() {
                map.insert(number, step);
                model.insert(number, step);
            } else {
                assert_eq!(map.remove(number), model.remove(&number));
            }
            let probe = random.usize(..400);
            assert_eq!(map.get(probe), model.get(&probe));
            assert_eq!(map.count(), model.len());
            assert!(map.entries_from(probe).eq(model.range(probe..).map(|(number, item)| (*number, item))));
        }
    }
}
