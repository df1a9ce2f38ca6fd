//! Prints loads, stores and the registers and arenas behind them.

use super::Writer;
use crate::ir::{BufferId, Extent, Table, Value, Write};
use crate::plan::Argument;
use crate::schedule::cuda::{
    Access, At, Length, Owner, Partial, Place, RegisterId, Store, Transfer, broadcast_size,
};

/// The prelude's monoid for an accumulating write.
fn monoid(write: Write) -> Option<&'static str> {
    match write {
        Write::Once | Write::Last => None,
        Write::Add => Some("op::Sum"),
        Write::Max => Some("op::Max"),
        Write::Min => Some("op::Min"),
    }
}

impl Writer<'_> {
    fn element_type(&self, buffer: BufferId) -> String {
        let buffer = &self.func[buffer];
        self.names.ty(buffer.ty, !buffer.role.is_external())
    }

    /// The prelude reads through the non-coherent cache what a pointer to `const` points at.
    pub(super) fn pointer_type(&self, buffer: BufferId) -> String {
        let arena = self.launch.geometry.arena.as_ref();
        let changes = self.kernel.mutable.contains(&buffer)
            || self.kernel.partials.iter().any(|partial| partial.parts == buffer)
            || arena.is_some_and(|arena| arena.overflow == buffer);
        let constness = if changes { "" } else { "const " };
        let items = if self.func.is_list(buffer) { " const*" } else { "" };
        format!("{constness}{}*{items}", self.element_type(buffer))
    }

    /// The first position, then the size and the position of each further axis.
    pub(super) fn strides(
        &mut self,
        index: &[(Value, Extent)],
        mut size: impl FnMut(&mut Self, Extent) -> String,
    ) -> String {
        let mut parts = Vec::new();
        for &(position, extent) in index {
            if !parts.is_empty() {
                parts.push(size(self, extent));
            }
            parts.push(self.bare(position));
        }
        parts.join(", ")
    }

    fn address(&mut self, Access { buffer, index }: &Access) -> String {
        let mut base = self.names.argument(Argument::Buffer(*buffer));
        let (mut index, mut item) = (&index[..], String::new());
        let is_list = self.func.is_list(*buffer);
        if is_list {
            item = self.bare(index[0].0);
            base = format!("op::item({base}, {item})");
            index = &index[1..];
        }
        let strides = self.strides(index, |writer, extent| match extent {
            Extent::Axis(axis) if writer.func.is_ragged(extent) => {
                format!(
                    "{}[{item}]",
                    writer.names.argument(Argument::Table(Table::ItemSizes(axis)))
                )
            }
            _ => match broadcast_size(writer.func, *buffer, extent) {
                Some(size) => writer.names.argument(size),
                None => writer.names.extent(extent),
            },
        });
        let is_wide = is_list || index.first().is_some_and(|at| Some(at.0) == self.kernel.block);
        match (index.is_empty(), is_wide) {
            (true, _) => base,
            _ if self.kernel.scratch.get(buffer) == Some(&Owner::Thread) => {
                format!("{base} + i64(op::offset({strides})) * blockDim.x")
            }
            (_, true) => format!("{base} + op::offset<i64>({strides})"),
            (_, false) => format!("{base} + op::offset({strides})"),
        }
    }

    fn register_name(&mut self, id: RegisterId) -> String {
        let register = &self.kernel.registers[id.0];
        let suffix = if register.length == Length::Row { "row" } else { "pack" };
        self.names.register(id.0, &format!("{}_{suffix}", self.func[register.buffer].name))
    }

    /// The register, or the current slot of a row.
    fn pack(&mut self, id: RegisterId) -> String {
        let name = self.register_name(id);
        if self.kernel.registers[id.0].length == Length::Row {
            format!("{name}[slot]")
        } else {
            name
        }
    }

    fn at(&mut self, at: &At) -> String {
        match at {
            At::Current => "j".to_owned(),
            At::Index(index) if index.len() == 1 => self.bare(index[0].0),
            At::Index(index) => {
                format!(
                    "op::offset({})",
                    self.strides(index, |writer, size| writer.names.extent(size))
                )
            }
        }
    }

    pub(super) fn declare(&mut self, id: RegisterId) {
        let register = &self.kernel.registers[id.0];
        let (ty, name) = (self.element_type(register.buffer), self.register_name(id));
        self.line(match register.length {
            Length::Pack => format!("op::Pack<{ty}, WIDTH> {name};"),
            Length::Row => format!("op::Pack<{ty}, WIDTH> {name}[SLOTS];"),
            Length::Fixed(length) => format!("op::Pack<{ty}, {length}> {name};"),
        });
    }

    pub(super) fn load(&mut self, value: Value, place: &Place, guard: Option<Value>) {
        let text = match place {
            Place::Memory(access) => format!("op::load({})", self.address(access)),
            Place::Register(id, at) => format!("{}[{}]", self.pack(*id), self.at(at)),
        };
        let stays =
            |id: &RegisterId| !self.kernel.states.contains(&self.kernel.registers[id.0].buffer);
        let is_plain =
            matches!(place, Place::Register(id, _) if stays(id)) && self.func[value].name.is_none();
        match guard {
            Some(guard) => {
                let guard = self.names.value(guard);
                self.bind(value, &format!("{guard} ? {text} : 0"));
            }
            None if is_plain => self.names.replace(value, text),
            None => self.bind(value, &text),
        }
    }

    pub(super) fn store(&mut self, store: &Store) {
        let value = self.bare(store.value);
        let call = match (&store.place, monoid(store.write)) {
            (Place::Memory(access), None) => {
                format!("op::store({}, {value})", self.address(access))
            }
            (Place::Memory(access), Some(monoid)) => {
                let function = if store.atomic { "update_atomically" } else { "update" };
                format!("op::{function}<{monoid}>({}, {value})", self.address(access))
            }
            (Place::Register(id, at), monoid) => {
                let method = monoid.map_or("set".to_owned(), |monoid| format!("update<{monoid}>"));
                format!("{}.{method}({}, {value})", self.pack(*id), self.at(at))
            }
        };
        let guard = if store.by_leader { "if (team.leads()) " } else { "" };
        self.line(format!("{guard}{call};"));
    }

    /// `count` is how many elements the current pack has.
    pub(super) fn transfer(&mut self, transfer: &Transfer, count: &str) {
        let mut operands = vec![self.address(&transfer.access)];
        if !transfer.aligned {
            operands.push(match self.kernel.registers[transfer.register.0].length {
                Length::Fixed(length) => length.to_string(),
                _ => count.to_owned(),
            });
            operands.extend(transfer.step.map(|step| self.bare(step)));
        }
        let method = match transfer.write.map(monoid) {
            None => "load".to_owned(),
            Some(None) => "store".to_owned(),
            Some(Some(monoid)) => format!("merge_into<{monoid}>"),
        };
        let (guard, pack) = (self.guard(transfer.guard), self.pack(transfer.register));
        self.line(format!("{guard}{pack}.{method}({});", operands.join(", ")));
    }

    fn guard(&mut self, flag: Option<Value>) -> String {
        flag.map_or_else(String::new, |flag| format!("if ({}) ", self.bare(flag)))
    }

    pub(super) fn open_arena(&mut self) {
        let Some(arena) = &self.launch.geometry.arena else { return };
        let overflow = self.names.argument(Argument::Buffer(arena.overflow));
        let stride = self.names.value(arena.stride);
        self.line(format!("u8* const arena = op::arena({overflow}, {stride});"));
    }

    pub(super) fn alloc(&mut self, buffer: BufferId, zeroed: bool) {
        let Some(arena) = &self.launch.geometry.arena else { return };
        let (start, bytes) = arena.slices[&buffer];
        let (start, bytes) = (self.names.value(start), self.names.value(bytes));
        let (ty, name) = (self.element_type(buffer), self.names.argument(Argument::Buffer(buffer)));
        let (place, clear) = match self.kernel.scratch[&buffer] {
            Owner::Team => (
                format!("({ty}*)(arena + {start} + team.index * {bytes})"),
                format!("{name}, {bytes}, team.lane, team.size"),
            ),
            // The threads' copies are interleaved, so that a warp's accesses are neighbours.
            Owner::Thread => (
                format!("({ty}*)(arena + {start}) + threadIdx.x"),
                format!("{name}, {bytes} * blockDim.x, 0, blockDim.x"),
            ),
        };
        self.line(format!("{ty}* const {name} = {place};"));
        if zeroed {
            self.line(format!("op::clear({clear});"));
        }
    }

    /// Adds up what the block's threads have summed, and stores it as the block's part.
    pub(super) fn leave_part(&mut self, partial: &Partial) {
        let Some(id) = partial.register else { return };
        let (guard, register) = (self.guard(partial.enabled), self.register_name(id));
        let parts = self.names.argument(Argument::Buffer(partial.parts));
        let row = match self.kernel.registers[id.0].length {
            Length::Row => format!(", {}, team", self.names.extent(partial.shape[0])),
            _ => String::new(),
        };
        self.line(format!("{guard}op::leave_part({parts}, {register}{row});"));
    }
}
