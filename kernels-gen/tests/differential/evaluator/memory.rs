//! Buffers whose elements know whether, and by which task, they were written.

use opsmith_gen::ir::{BufferId, Extent, Literal, Prim, Role, Store, Value, Write};

use super::{Machine, Run, Scalar, broken, scalar};

/// A tensor's elements in row-major order, for each item of a list or for its only one.
pub type Elements = Vec<Vec<Scalar>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Slot {
    Local(BufferId),
    Of(Role),
}

/// Stands for several tasks.
const MANY: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
struct Cell {
    scalar: Option<Scalar>,
    writer: u32,
    /// The launch that last read it, by its first task, and the task that did.
    reader: (u32, u32),
}

#[derive(Clone)]
pub struct Storage {
    items: Vec<Vec<Cell>>,
    /// Whether a kernel allocated it, so that each thread has its own.
    is_private: bool,
}

impl Machine<'_> {
    pub(super) fn slot(&self, buffer: BufferId) -> Slot {
        match self.func[buffer].role {
            Role::Local => Slot::Local(buffer),
            role => Slot::Of(role),
        }
    }

    pub fn has(&self, slot: Slot) -> bool {
        self.slots.contains_key(&slot)
    }

    pub fn put(&mut self, slot: Slot, elements: &[Vec<Scalar>]) {
        self.has_tangents |= elements.iter().flatten().any(|scalar| scalar.tangent().is_some());
        let cell = |&scalar: &Scalar| Cell { scalar: Some(scalar), ..Cell::default() };
        self.place(slot, elements.iter().map(|item| item.iter().map(cell).collect()).collect());
    }

    fn place(&mut self, slot: Slot, items: Vec<Vec<Cell>>) {
        let storage = Storage { items, is_private: self.task.is_some() };
        let is_shared = |at: usize| self.slots.values().filter(|&&other| other == at).count() > 1;
        match self.slots.get(&slot) {
            Some(&at) if !is_shared(at) => self.heap[at] = storage,
            _ => {
                self.slots.insert(slot, self.heap.len());
                self.heap.push(storage);
            }
        }
    }

    /// Frees all but the slots that pass `keep`.
    pub fn retain(&mut self, keep: impl Fn(Slot) -> bool) {
        self.slots.retain(|&slot, _| keep(slot));
    }

    pub(super) fn storage(&self, slot: Slot) -> Run<usize> {
        self.slots
            .get(&slot)
            .map_or_else(|| broken(format!("{slot:?} has no memory")), |&at| Ok(at))
    }

    pub fn elements(&self, slot: Slot) -> Run<Elements> {
        let scalar = |cell: &Cell| {
            cell.scalar.map_or_else(|| broken(format!("{slot:?} is left partly unwritten")), Ok)
        };
        let items = &self.heap[self.storage(slot)?].items;
        items.iter().map(|item| item.iter().map(scalar).collect()).collect()
    }

    /// The element at an offset, if it has been written, for a primitive to read or to replace.
    pub(super) fn element(&mut self, buffer: BufferId, offset: usize) -> Run<&mut Option<Scalar>> {
        let storage = self.storage(self.slot(buffer))?;
        let cell = self.heap[storage].items[0].get_mut(offset);
        cell.map_or_else(|| broken("a primitive leaves a buffer"), |cell| Ok(&mut cell.scalar))
    }

    /// Stores every element of a buffer that is allocated.
    pub(super) fn fill(&mut self, buffer: BufferId, scalars: Vec<Scalar>) -> Run {
        let storage = self.storage(self.slot(buffer))?;
        let cells = &mut self.heap[storage].items[0];
        if cells.len() != scalars.len() {
            return broken("a primitive's output has the wrong size");
        }
        cells.iter_mut().zip(scalars).for_each(|(cell, scalar)| cell.scalar = Some(scalar));
        Ok(())
    }

    fn is_list(&self, buffer: BufferId) -> bool {
        let is_ragged = |&extent: &Extent| self.func.is_ragged(extent);
        self.func.is_list(buffer) || self.func[buffer].shape.iter().any(is_ragged)
    }

    pub(super) fn axis_size(&self, buffer: BufferId, extent: Extent, item: usize) -> Run<i64> {
        match (extent, self.func[buffer].role) {
            (Extent::Broadcast(group), Role::Input(param) | Role::Gradient(param)) => {
                Ok(self.case.stretched[&(param, group)].iter().product())
            }
            (Extent::Broadcast(_), _) => broken("only an input can be broadcast"),
            (Extent::Axis(axis), _) if self.func.is_ragged(extent) => Ok(self.members(axis)[item]),
            _ => self.size(extent),
        }
    }

    pub(super) fn allocate(&mut self, buffer: BufferId, zeroed: bool) -> Run {
        let (func, is_list) = (self.func, self.is_list(buffer));
        let shape = &func[buffer].shape;
        let zero = Scalar::literal(Literal::Int(0), self.dtype(func[buffer].ty));
        let mut items = Vec::new();
        for item in 0..if is_list { self.size(shape[0])? as usize } else { 1 } {
            let mut count = 1;
            for &extent in &shape[usize::from(is_list)..] {
                count *= usize::try_from(self.axis_size(buffer, extent, item)?)
                    .or_else(|_| broken("a buffer has a negative size"))?;
            }
            self.fuel = self.fuel.checked_sub(count).ok_or(super::Stop::OutOfFuel)?;
            items.push(vec![Cell { scalar: zeroed.then_some(zero), ..Cell::default() }; count]);
        }
        self.place(self.slot(buffer), items);
        Ok(())
    }

    /// The element at `index`, and the running task if others can see that element.
    fn cell(&mut self, buffer: BufferId, index: &[Value]) -> Run<(&mut Cell, Option<(u32, u32)>)> {
        let (func, is_list) = (self.func, self.is_list(buffer));
        let outside = || broken(format!("an access leaves `{}`", func[buffer].name));
        if self.task.is_none() && !self.is_checked_ir {
            return broken("the host touches an element");
        }
        let storage = self.storage(self.slot(buffer))?;
        let item = if is_list { self.int(index[0])? as usize } else { 0 };
        if item >= self.heap[storage].items.len() {
            return outside();
        }
        let mut offset = 0_i64;
        for (&position, &extent) in index.iter().zip(&func[buffer].shape).skip(is_list.into()) {
            let (position, size) = (self.int(position)?, self.axis_size(buffer, extent, item)?);
            if self.is_checked_ir && !(0..size).contains(&position) {
                return outside();
            }
            offset = offset.wrapping_mul(size).wrapping_add(position);
        }
        let storage = &mut self.heap[storage];
        let task = self.task.filter(|_| !storage.is_private);
        storage.items[item].get_mut(offset as usize).map_or_else(outside, |cell| Ok((cell, task)))
    }

    pub(super) fn load(&mut self, buffer: BufferId, index: &[Value]) -> Run<Scalar> {
        let name = &self.func[buffer].name;
        let (cell, task) = self.cell(buffer, index)?;
        if let Some((task, launch)) = task {
            if cell.writer >= launch && cell.writer != task {
                return broken(format!("a task reads what another wrote to `{name}`"));
            }
            let is_alone = cell.reader.0 != launch || cell.reader.1 == task;
            cell.reader = (launch, if is_alone { task } else { MANY });
        }
        cell.scalar.map_or_else(|| broken(format!("`{name}` is read before it is written")), Ok)
    }

    pub(super) fn store(&mut self, store: &Store) -> Run {
        let buffer = &self.func[store.buffer];
        let (new, dtype, name) = (self.get(store.value)?, self.dtype(buffer.ty), &buffer.name);
        let (cell, task) = self.cell(store.buffer, &store.index)?;
        if let Some((task, launch)) = task {
            let was_read = cell.reader.0 == launch && cell.reader.1 != task;
            if was_read || cell.writer >= launch && cell.writer != task {
                return broken(format!("two tasks meet in one element of `{name}`"));
            }
            cell.writer = task;
        }
        let old = cell.scalar;
        cell.scalar = Some(match (store.write, old) {
            (Write::Once | Write::Last, _) => new,
            (_, None) => return broken(format!("`{name}` is updated before it is written")),
            (Write::Add, Some(old)) => scalar::apply(Prim::Add, &[old, new], dtype),
            (write, Some(old)) if new.beats(old, write == Write::Max) => new,
            (_, Some(old)) => old,
        });
        if let (Write::Max | Write::Min, Some(old)) = (store.write, old) {
            self.note_comparison(old, new);
        }
        Ok(())
    }
}
