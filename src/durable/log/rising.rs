//! A list of rising numbers, in about two bytes each.

/// Neighbours form a group, and each number is kept as its distance from the first in its group.
#[derive(Clone, Default)]
pub(crate) struct RisingList {
    distances: Vec<u16>,
    /// The first number of each group.
    bases: Vec<u64>,
    /// The position at which each group starts.
    starts: Vec<usize>,
}

impl RisingList {
    pub fn len(&self) -> usize {
        self.distances.len()
    }

    pub fn first(&self) -> Option<u64> {
        self.bases.first().copied()
    }

    /// `number` must be greater than every number so far.
    #[inline]
    pub fn push(&mut self, number: u64) {
        let distance = self.bases.last().and_then(|base| u16::try_from(number - base).ok());
        if distance.is_none() {
            self.bases.push(number);
            self.starts.push(self.len());
        }
        self.distances.push(distance.unwrap_or(0));
    }

    #[inline]
    pub fn get(&self, position: usize) -> Option<u64> {
        let distance = *self.distances.get(position)?;
        let group = self.starts.partition_point(|start| *start <= position) - 1;
        Some(self.bases[group] + u64::from(distance))
    }

    /// Like `binary_search` on a slice.
    #[inline]
    pub fn search(&self, number: u64) -> Result<usize, usize> {
        let group = self.bases.partition_point(|base| *base <= number).checked_sub(1).ok_or(0_usize)?;
        let (start, distances) = (self.starts[group], self.group(group));
        let distance = u16::try_from(number - self.bases[group]).map_err(|_| start + distances.len())?;
        // Most lists of ids have no gaps.
        if distances.get(usize::from(distance)) == Some(&distance) {
            return Ok(start + usize::from(distance));
        }
        distances.binary_search(&distance).map(|at| start + at).map_err(|at| start + at)
    }

    pub fn iter(&self) -> impl Iterator<Item = u64> {
        (self.bases.iter().enumerate()).flat_map(|(group, base)| {
            self.group(group).iter().map(move |distance| base + u64::from(*distance))
        })
    }

    pub fn shrink_to_fit(&mut self) {
        self.distances.shrink_to_fit();
        self.bases.shrink_to_fit();
        self.starts.shrink_to_fit();
    }

    #[inline]
    fn group(&self, group: usize) -> &[u16] {
        &self.distances[self.starts[group]..self.starts.get(group + 1).copied().unwrap_or(self.len())]
    }
}

impl FromIterator<u64> for RisingList {
    fn from_iter<I: IntoIterator<Item = u64>>(numbers: I) -> Self {
        let mut list = Self::default();
        numbers.into_iter().for_each(|number| list.push(number));
        list.shrink_to_fit();
        list
    }
}

#[cfg(test)]
#[test]
fn a_rising_list_agrees_with_a_vector() {
    let (mut random, mut last) = (fastrand::Rng::with_seed(1), 0);
    let steps = [1, 1, 1, 2, 700, 65_535, 65_536, 1 << 40];
    let numbers = Vec::from_iter((0..2000).map(|_| {
        last += steps[random.usize(..steps.len())];
        last
    }));
    let list = RisingList::from_iter(numbers.iter().copied());
    assert_eq!(Vec::from_iter(list.iter()), numbers);
    for (position, number) in numbers.iter().enumerate() {
        assert_eq!(list.get(position), Some(*number));
        for near in [number - 1, *number, number + 1, number + 70_000] {
            assert_eq!(list.search(near), numbers.binary_search(&near));
        }
    }
}
