package mcp

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sandpit/sandpit/client"
)

const maxCheckpoints, maxNameBytes = 32, 200

// checkpoint is a suspended fork, which is never resumed itself.
type checkpoint struct {
	name string
	vm   *client.MicroVM
}

type checkpointInput struct {
	Name string `json:"name,omitempty" jsonschema:"a name for it, which replaces any checkpoint of that name; by default one is made up"`
}

type rollbackInput struct {
	Name string `json:"name,omitempty" jsonschema:"the checkpoint's name; by default the latest"`
}

type checkpointOutput struct {
	Name        string   `json:"name"`
	Checkpoints []string `json:"checkpoints" jsonschema:"all that there are, oldest first"`
}

func (m *machine) checkpoint(ctx context.Context, in checkpointInput) (checkpointOutput, error) {
	return locked(ctx, m, func() (out checkpointOutput, err error) {
		name := in.Name
		for taken := name == ""; taken; taken = m.indexLocked(name) >= 0 {
			m.taken++
			name = fmt.Sprint("checkpoint-", m.taken)
		}
		replaced := m.indexLocked(name)
		switch {
		case len(name) > maxNameBytes:
			return out, fmt.Errorf("give a name of at most %d bytes", maxNameBytes)
		case replaced < 0 && len(m.checkpoints) == maxCheckpoints:
			return out, fmt.Errorf("there are %d checkpoints, which is the limit; replace one by giving its name: %q", maxCheckpoints, m.namesLocked())
		}
		vm, err := m.currentLocked()
		if err != nil {
			return out, err
		}
		copies, err := vm.Fork(m.session, client.Fork{Suspended: true})
		if err != nil {
			return out, m.handleGoneLocked(vm, err)
		}
		if replaced >= 0 {
			m.discard(m.checkpoints[replaced].vm)
			m.checkpoints = slices.Delete(m.checkpoints, replaced, replaced+1)
		}
		m.checkpoints = append(m.checkpoints, checkpoint{name, copies[0]})
		return checkpointOutput{name, m.namesLocked()}, nil
	})
}

// rollback keeps the present MicroVM until the next one runs.
func (m *machine) rollback(ctx context.Context, in rollbackInput) (checkpointOutput, error) {
	return locked(ctx, m, func() (out checkpointOutput, err error) {
		index := len(m.checkpoints) - 1
		if index < 0 {
			return out, errors.New("there is no checkpoint yet; take one with the checkpoint tool")
		}
		if in.Name != "" {
			index = m.indexLocked(in.Name)
			if index < 0 {
				return out, fmt.Errorf("no checkpoint is named %.200q; there are %q", in.Name, m.namesLocked())
			}
		}
		kept := m.checkpoints[index]
		copies, err := kept.vm.Fork(m.session, client.Fork{})
		if err != nil {
			return out, fmt.Errorf("the machine is unchanged, since %q could not be restored: %w", kept.name, err)
		}
		m.replaceLocked(copies[0])
		return checkpointOutput{kept.name, m.namesLocked()}, nil
	})
}

type resetInput struct {
	DropCheckpoints bool `json:"drop_checkpoints,omitempty" jsonschema:"discard every checkpoint too"`
}

type resetOutput struct {
	Checkpoints []string `json:"checkpoints"`
}

func (m *machine) reset(ctx context.Context, in resetInput) (resetOutput, error) {
	return locked(ctx, m, func() (resetOutput, error) {
		m.replaceLocked(nil)
		if in.DropCheckpoints {
			for _, kept := range m.checkpoints {
				m.discard(kept.vm)
			}
			m.checkpoints = nil
		}
		return resetOutput{m.namesLocked()}, nil
	})
}

func (m *machine) resetWithoutCheckpoints(ctx context.Context, _ struct{}) (struct{}, error) {
	_, err := m.reset(ctx, resetInput{})
	return struct{}{}, err
}

func (m *machine) indexLocked(name string) int { return slices.Index(m.namesLocked(), name) }

func (m *machine) namesLocked() []string {
	names := []string{}
	for _, kept := range m.checkpoints {
		names = append(names, kept.name)
	}
	return names
}
