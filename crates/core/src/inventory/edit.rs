//! What a change to some of a node's fields does to the node.

use super::{Edit, Field, FieldError, Flags, Info, Role, State, flag};

impl Edit {
    /// Checks the limits, and puts the values in the one form in which they are compared.
    pub fn checked(mut self) -> Result<Self, FieldError> {
        for &field in Field::ALL {
            if let Some(value) = self.value_mut(field) {
                value
                    .normalise()
                    .map_err(|error| error.in_field(field.name()))?;
            }
        }

        self.check_state_against_flags()?;
        Ok(self)
    }

    fn check_state_against_flags(&self) -> Result<(), FieldError> {
        let (Some(state), Some(flags)) = (self.state, &self.flags) else {
            return Ok(());
        };

        let mut info = Info::default();
        self.apply(&mut info);
        match flags.iter().find(|flag| !info.has_flag(flag)) {
            Some(flag) => Err(FieldError::StateContradictsFlag {
                state: state.to_string(),
                flag: flag.clone(),
            }),
            None => Ok(()),
        }
    }

    /// Applies every field that the edit sets.
    pub fn apply(&self, info: &mut Info) {
        let took_jobs = info.state().takes_jobs();
        self.apply_field(Field::Base, info);
        self.apply_field(Field::Flags, info);
        if let Some(state) = self.state {
            force_state(info, state);
        }

        // A reason's author and time go with the reason, and a reason ends with the outage.
        let is_reason_outdated = match &self.reason {
            Some(reason) => *reason != info.reason,
            None => !took_jobs && info.state().takes_jobs(),
        };
        if is_reason_outdated {
            info.clear_reason();
        }
        self.apply_field(Field::Reason, info);
        self.apply_role(Role::Stamp, info);
        if info.reason.is_none() {
            info.clear_reason();
        }

        self.apply_role(Role::Use, info);
        self.configure(info);
    }

    /// Applies what describes the machine, and leaves its state, reason and allocations alone.
    pub fn configure(&self, info: &mut Info) {
        let sets_size = self.cpus.or(self.memory_mb).or(self.disk_mb).is_some();
        if sets_size {
            info.sized_by_agent = false;
        }

        self.apply_role(Role::Machine, info);
        self.apply_role(Role::Internal, info);
    }

    /// Applies the fields that have one role.
    pub fn apply_role(&self, role: Role, info: &mut Info) {
        for &field in Field::ALL.iter().filter(|field| field.role() == role) {
            self.apply_field(field, info);
        }
    }
}

/// Brings a node to a state, and drops its flags only if they stand in the way.
fn force_state(info: &mut Info, state: State) {
    if info.state() == state {
        return;
    }

    let (base, needed_flag) = state.parts();
    let set_parts = |info: &mut Info| {
        info.base = base;
        if let Some(flag) = needed_flag {
            info.set_flag(flag, true);
        }
    };
    set_parts(info);

    if info.state() != state {
        let harmless = info.flags.iter().filter(|name| !flag::bears_on_state(name));
        info.flags = Flags::from_normal_form(harmless.cloned().collect());
        set_parts(info);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{actor::Actor, inventory::Text, time::UnixSeconds};

    fn drained() -> Info {
        let mut info = Info::default();
        let edit = Edit {
            state: Some(State::Drained),
            flags: Flags::new(["CLOUD"]).ok(),
            ..Edit::default()
        };
        edit.apply(&mut info);
        info.set_reason(
            Text::cut("fan"),
            &Actor::Token("ops".into()),
            UnixSeconds(5),
        );
        info
    }

    #[test]
    fn a_node_that_is_put_into_service_loses_its_reason_and_keeps_harmless_flags() {
        let mut info = drained();
        Edit {
            state: Some(State::Idle),
            ..Edit::default()
        }
        .apply(&mut info);

        assert_eq!(*info.flags, ["CLOUD"]);
        assert_eq!(
            (info.state(), info.reason, info.reason_by),
            (State::Idle, None, None)
        );
    }

    #[test]
    fn a_new_reason_does_not_inherit_the_old_ones_author() {
        let mut info = drained();
        Edit {
            reason: Some(Some(Text::cut("fan"))),
            ..Edit::default()
        }
        .apply(&mut info);
        assert_eq!(info.reason_by.as_deref(), Some("ops"));

        Edit {
            reason: Some(Some(Text::cut("disk"))),
            ..Edit::default()
        }
        .apply(&mut info);
        assert_eq!((info.reason_by, info.reason_at), (None, None));
    }

    #[test]
    fn a_state_that_contradicts_a_flag_is_refused() {
        let edit = Edit {
            state: Some(State::Idle),
            flags: Flags::new(["DRAIN"]).ok(),
            ..Edit::default()
        };
        let expected = FieldError::StateContradictsFlag {
            state: State::Idle.to_string(),
            flag: "DRAIN".into(),
        };
        assert_eq!(edit.checked(), Err(expected));
    }
}
