//! A recursive-descent parser. Every loop consumes a token, and nesting is bounded.

use super::lex::{Token, lex};
use super::{Function, Instruction, Module, Operand, Space, Statement, Type, Variable};
use crate::error::{Error, Result, invalid_ptx};
use crate::limits::model;

const MAX_NESTING: u32 = 32;
const MAX_VARIABLE_BYTES: usize = 1 << 30;

pub(crate) fn parse(source: &str) -> Result<Module<'_>> {
    Parser { tokens: lex(source)?, position: 0, depth: 0 }.module()
}

struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    position: usize,
    depth: u32,
}

impl<'a> Parser<'a> {
    fn module(&mut self) -> Result<Module<'a>> {
        self.header()?;
        let mut module = Module { variables: Vec::new(), functions: Vec::new() };
        while !self.peek().is_empty() {
            let _linkage =
                [".visible", ".extern", ".weak", ".common"].iter().any(|word| self.eat(word));
            match self.peek() {
                ".entry" | ".func" => module.functions.extend(self.function()?),
                ".global" | ".const" | ".shared" => {
                    module.variables.push(self.variable()?);
                    self.expect(";")?;
                }
                ".pragma" => self.pragma()?,
                ".section" => while !matches!(self.advance(), "}" | "") {},
                _ => return Err(self.expected("a function or a variable")),
            }
        }
        Ok(module)
    }

    fn header(&mut self) -> Result<()> {
        self.expect(".version")?;
        if self.peek().parse::<f32>().is_err() {
            return Err(self.expected("a version"));
        }
        self.advance();
        self.expect(".target")?;
        let capability = model()?.capability;
        let target = self
            .peek()
            .strip_prefix("sm_")
            .and_then(|digits| digits.trim_end_matches('a').parse::<i32>().ok());
        if target.is_none_or(|target| target > capability) {
            return Err(self.expected(&format!("a target up to sm_{capability}")));
        }
        self.advance();
        if self.eat(",") {
            self.expect("debug")?;
        }
        self.expect(".address_size")?;
        self.expect("64")
    }

    /// `None` for a prototype.
    fn function(&mut self) -> Result<Option<Function<'a>>> {
        let line = self.line();
        let is_entry = self.advance() == ".entry";
        let returns = if is_entry { Vec::new() } else { self.params()? };
        let name = self.name()?;
        let params = self.params()?;
        let (mut max_threads, mut required_block) = (None, None);
        loop {
            if self.eat(".maxntid") {
                max_threads = Some(
                    self.extent()?.iter().fold(1u64, |all, &size| all.saturating_mul(size.into())),
                );
            } else if self.eat(".reqntid") {
                required_block = Some(self.extent()?);
            } else if self.eat(".minnctapersm") || self.eat(".maxnreg") {
                self.count()?;
            } else if self.peek() == ".pragma" {
                self.pragma()?;
            } else if !self.eat(".noreturn") {
                break;
            }
        }
        if self.eat(";") {
            return Ok(None);
        }
        let body = self.block()?;
        Ok(Some(Function {
            name,
            is_entry,
            returns,
            params,
            max_threads,
            required_block,
            body,
            line,
        }))
    }

    fn extent(&mut self) -> Result<[u32; 3]> {
        let mut extent = [self.count()?, 1, 1];
        for size in &mut extent[1..] {
            if self.eat(",") {
                *size = self.count()?;
            }
        }
        Ok(extent)
    }

    fn params(&mut self) -> Result<Vec<Variable<'a>>> {
        if !self.eat("(") {
            return Ok(Vec::new());
        }
        self.separated(")", |parser| match parser.peek() {
            ".param" => parser.variable(),
            _ => Err(parser.expected("`.param`")),
        })
    }

    fn variable(&mut self) -> Result<Variable<'a>> {
        let line = self.line();
        let space = match self.advance() {
            ".global" => Space::Global,
            ".const" => Space::Const,
            ".shared" => Space::Shared,
            ".local" => Space::Local,
            _ => Space::Param,
        };
        let align = if self.eat(".align") { Some(self.count()? as usize) } else { None };
        let ty = self.ty()?;
        if self.eat(".ptr") {
            let _pointee =
                [".global", ".const", ".shared", ".local"].iter().any(|word| self.eat(word));
            if self.eat(".align") {
                self.count()?;
            }
        }
        let name = self.name()?;
        let mut size = Some(ty.bytes());
        while self.eat("[") {
            let length = if self.peek() == "]" { None } else { Some(self.count()? as usize) };
            size = size.zip(length).map(|(size, length)| size.saturating_mul(length));
            self.expect("]")?;
        }
        let mut initial = Vec::new();
        if matches!(space, Space::Global | Space::Const) && self.eat("=") {
            self.initialiser(&mut initial)?;
            size = size.or(Some(initial.len() * ty.bytes()));
        }
        let align = align.unwrap_or(ty.bytes());
        if !align.is_power_of_two() {
            return Err(invalid_ptx(
                line,
                format!("the alignment of `{name}` is not a power of two"),
            ));
        }
        if size.map_or(space != Space::Shared, |size| size > MAX_VARIABLE_BYTES) {
            return Err(invalid_ptx(
                line,
                format!("`{name}` needs a size of at most {MAX_VARIABLE_BYTES} bytes"),
            ));
        }
        Ok(Variable { name, space, ty, align, size, initial, line })
    }

    fn initialiser(&mut self, values: &mut Vec<Operand<'a>>) -> Result<()> {
        if self.eat("{") {
            self.separated("}", |parser| parser.initialiser(values))?;
        } else if self.eat("generic") {
            self.expect("(")?;
            let name = self.name()?;
            self.expect(")")?;
            values.push(Operand::Offset(name, self.offset()?));
        } else {
            values.push(self.operand()?);
        }
        Ok(())
    }

    fn block(&mut self) -> Result<Vec<Statement<'a>>> {
        self.expect("{")?;
        self.nested(|parser| {
            let mut statements = Vec::new();
            while !parser.eat("}") {
                parser.statement(&mut statements)?;
            }
            Ok(statements)
        })
    }

    fn statement(&mut self, statements: &mut Vec<Statement<'a>>) -> Result<()> {
        match self.peek() {
            "{" => statements.push(Statement::Block(self.block()?)),
            ".pragma" => self.pragma()?,
            ".reg" => {
                self.advance();
                let ty = self.ty()?;
                statements.extend(self.separated(";", |parser| parser.registers(ty))?);
            }
            ".local" | ".shared" | ".param" => {
                statements.push(Statement::Variable(self.variable()?));
                self.expect(";")?;
            }
            _ if self.tokens.get(self.position + 1).is_some_and(|token| token.text == ":") => {
                let name = self.name()?;
                self.advance();
                statements.push(match self.eat(".branchtargets") {
                    true => Statement::BranchTargets(name, self.separated(";", Self::name)?),
                    false => Statement::Label(name),
                });
            }
            _ => statements.push(Statement::Instruction(self.instruction()?)),
        }
        Ok(())
    }

    fn registers(&mut self, ty: Type) -> Result<Statement<'a>> {
        let name = self.name()?;
        let mut count = None;
        if self.eat("<") {
            count = Some(self.count()?);
            self.expect(">")?;
        }
        Ok(Statement::Registers { ty, name, count })
    }

    fn pragma(&mut self) -> Result<()> {
        self.advance();
        let string = |parser: &mut Self| match parser.peek().starts_with('"') {
            true => Ok(parser.advance()),
            false => Err(parser.expected("a string")),
        };
        self.separated(";", string).map(drop)
    }

    fn instruction(&mut self) -> Result<Instruction<'a>> {
        let line = self.line();
        let guard = if self.eat("@") { Some(self.operand()?) } else { None };
        let mnemonic = self.name().map_err(|_| self.expected("an instruction"))?;
        Ok(Instruction { guard, mnemonic, operands: self.separated(";", Self::operand)?, line })
    }

    fn operand(&mut self) -> Result<Operand<'a>> {
        if self.eat("{") {
            return self.separated("}", Self::operand).map(Operand::Vector);
        }
        if self.eat("(") {
            return self.separated(")", Self::operand).map(Operand::List);
        }
        if self.eat("!") {
            return self.name().map(Operand::Not);
        }
        if self.eat("[") {
            let address = match self.name() {
                Ok(name) => Operand::Address(Some(name), self.offset()?),
                Err(_) => Operand::Address(None, self.integer()?),
            };
            return self.expect("]").map(|()| address);
        }
        let Ok(name) = self.name() else { return self.number() };
        Ok(match self.peek() {
            "+" | "-" => Operand::Offset(name, self.offset()?),
            _ if self.eat("|") => Operand::Pair(name, self.name()?),
            _ => Operand::Name(name),
        })
    }

    fn offset(&mut self) -> Result<u64> {
        if self.eat("+") || self.peek() == "-" { self.integer() } else { Ok(0) }
    }

    fn number(&mut self) -> Result<Operand<'a>> {
        let negative = self.eat("-");
        let number = literal(self.peek()).ok_or_else(|| self.expected("an operand"))?;
        self.advance();
        Ok(match number {
            Operand::Integer(value) if negative => Operand::Integer(value.wrapping_neg()),
            Operand::Single(bits) if negative => Operand::Single(bits ^ (1 << 31)),
            Operand::Double(bits) if negative => Operand::Double(bits ^ (1 << 63)),
            _ => number,
        })
    }

    fn integer(&mut self) -> Result<u64> {
        match self.number()? {
            Operand::Integer(value) => Ok(value),
            _ => Err(invalid_ptx(self.line(), "expected an integer")),
        }
    }

    fn count(&mut self) -> Result<u32> {
        u32::try_from(self.integer()?)
            .map_err(|_| invalid_ptx(self.line(), "this count is negative or too large"))
    }

    fn ty(&mut self) -> Result<Type> {
        let ty = self
            .peek()
            .strip_prefix('.')
            .and_then(Type::from_name)
            .ok_or_else(|| self.expected("a type"))?;
        self.advance();
        Ok(ty)
    }

    fn name(&mut self) -> Result<&'a str> {
        match self
            .peek()
            .starts_with(|first: char| first.is_ascii_alphabetic() || "_$%".contains(first))
        {
            true => Ok(self.advance()),
            false => Err(self.expected("a name")),
        }
    }

    /// Items with commas between them, up to and including `close`.
    fn separated<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.nested(|parser| {
            let mut items = Vec::new();
            while !parser.eat(close) {
                if !items.is_empty() && !parser.eat(",") {
                    return Err(parser.expected(&format!("`,` or `{close}`")));
                }
                items.push(item(parser)?);
            }
            Ok(items)
        })
    }

    fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_NESTING {
            return Err(invalid_ptx(self.line(), "brackets are nested too deeply"));
        }
        self.depth += 1;
        let result = inner(self);
        self.depth -= 1;
        result
    }

    /// The next token, which is empty at the end.
    fn peek(&self) -> &'a str {
        self.tokens.get(self.position).map_or("", |token| token.text)
    }

    fn advance(&mut self) -> &'a str {
        let text = self.peek();
        self.position += 1;
        text
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.peek() == text;
        self.position += usize::from(found);
        found
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    fn line(&self) -> u32 {
        self.tokens.get(self.position).or(self.tokens.last()).map_or(1, |token| token.line)
    }

    fn expected(&self, what: &str) -> Error {
        match self.peek() {
            "" => invalid_ptx(self.line(), format!("expected {what}, found the end of the text")),
            found => invalid_ptx(self.line(), format!("expected {what}, found `{found}`")),
        }
    }
}

fn literal(text: &str) -> Option<Operand<'static>> {
    let integer = |digits: &str, radix| {
        u64::from_str_radix(digits.strip_suffix('U').unwrap_or(digits), radix).ok()
    };
    match text.as_bytes() {
        [b'0', b'f' | b'F', digits @ ..] if digits.len() == 8 => {
            Some(Operand::Single(integer(&text[2..], 16)? as u32))
        }
        [b'0', b'd' | b'D', digits @ ..] if digits.len() == 16 => {
            integer(&text[2..], 16).map(Operand::Double)
        }
        [b'0', b'x' | b'X', ..] => integer(&text[2..], 16).map(Operand::Integer),
        [b'0', b'b' | b'B', ..] => integer(&text[2..], 2).map(Operand::Integer),
        [b'0'..=b'9', ..] if text.contains(['.', 'e', 'E']) => {
            Some(Operand::Double(text.parse::<f64>().ok()?.to_bits()))
        }
        [b'0', ..] => integer(text, 8).map(Operand::Integer),
        _ => integer(text, 10).map(Operand::Integer),
    }
}
