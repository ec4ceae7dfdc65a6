//! One list for each priority, and which of them have anything.

pub(super) struct Levels<L> {
    /// By priority, up to the highest that has been used. Each list comes with its length.
    lists: Vec<(usize, L)>,
    /// A bit for each list that is not empty.
    occupied: [u64; 4],
    len: usize,
}

impl<L> Default for Levels<L> {
    fn default() -> Self {
        Self { lists: Vec::new(), occupied: [0; 4], len: 0 }
    }
}

impl<L: Default> Levels<L> {
    /// Of all the lists together.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// How many lists there are.
    #[inline]
    pub fn width(&self) -> usize {
        self.lists.len()
    }

    /// The list to which the caller must add one item.
    #[inline(always)]
    pub fn adding(&mut self, level: u8) -> &mut L {
        let at = usize::from(level);
        if at >= self.lists.len() {
            self.widen(at + 1);
        }
        self.len += 1;
        self.occupied[at / 64] |= 1 << (at % 64);
        let (len, list) = &mut self.lists[at];
        *len += 1;
        list
    }

    /// The list from which the caller must remove one item.
    #[inline(always)]
    pub fn removing(&mut self, level: u8) -> &mut L {
        let at = usize::from(level);
        let (len, list) = &mut self.lists[at];
        (*len, self.len) = (*len - 1, self.len - 1);
        self.occupied[at / 64] ^= u64::from(*len == 0) << (at % 64);
        list
    }

    #[inline(always)]
    pub fn highest(&self) -> Option<(u8, &L)> {
        let word = self.occupied.iter().rposition(|bits| *bits != 0)?;
        Some(self.at(word * 64 + self.occupied[word].ilog2() as usize))
    }

    pub fn lowest(&self) -> Option<(u8, &L)> {
        let word = self.occupied.iter().position(|bits| *bits != 0)?;
        Some(self.at(word * 64 + self.occupied[word].trailing_zeros() as usize))
    }

    /// For changes that leave the lists' lengths as they are.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (u8, &mut L)> {
        self.lists.iter_mut().enumerate().map(|(at, (_, list))| (at as u8, list))
    }

    #[inline(always)]
    fn at(&self, at: usize) -> (u8, &L) {
        (at as u8, &self.lists[at].1)
    }

    #[cold]
    fn widen(&mut self, width: usize) {
        self.lists.reserve_exact(width - self.lists.len());
        self.lists.resize_with(width, Default::default);
    }
}
