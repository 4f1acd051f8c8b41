package api

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	forkOperation = "ForkMicrovm"
	// These are RunMicrovm's limits, in characters.
	maxPayload, maxClientToken = 4096, 128
)

func (s *server) forking(earlier *replays[wire.Forks]) operation {
	return func(c call) (any, error) {
		var in wire.Fork
		parent, err := s.copySource(c, &in)
		if err != nil {
			return nil, err
		}
		request := []any{parent.ID, in}
		return earlier.do(c, in.ClientToken, request, func() (wire.Forks, error) {
			fork, err := forkOf(parent, in)
			if err != nil {
				return wire.Forks{}, err
			}
			if in.ClientToken != "" {
				fork.Launch.ClientToken, fork.Launch.RequestDigest = replayKey(c, in.ClientToken, request)
			}
			children, err := parent.Fork(c.request.Context(), fork)
			return forksOutput(children), copyError(parent, err)
		})
	}
}

// forkOf gives the children their parent's settings, but for what was meant for its launch alone.
func forkOf(parent *engine.MicroVM, in wire.Fork) (engine.Fork, error) {
	fork := engine.Fork{Count: *cmp.Or(in.Count, new(1)), Launch: parent.Launch, Suspended: in.Suspended}
	fork.Launch.Payload, fork.Launch.ClientToken, fork.Launch.RequestDigest = in.Payload, "", ""
	switch {
	case fork.Count < 1 || fork.Count > wire.MaxForks:
		return fork, fault.Invalid.Errorf("The count must be from 1 to %d, and is %d.", wire.MaxForks, fork.Count)
	case utf8.RuneCountInString(in.Payload) > maxPayload:
		return fork, fault.Invalid.Errorf("The run hook payload may have at most %d characters.", maxPayload)
	case utf8.RuneCountInString(in.ClientToken) > maxClientToken:
		return fork, fault.Invalid.Errorf("The client token may have at most %d characters.", maxClientToken)
	case in.Payload != "" && !parent.Version.Hooks.Enabled(engine.HookRun):
		return fork, errPayloadWithoutHook
	}
	return fork, nil
}

func forksOutput(children []*engine.MicroVM) (output wire.Forks) {
	for _, vm := range children {
		output.MicroVMs = append(output.MicroVMs, wire.Child{ID: vm.ID, Endpoint: vm.Endpoint, ImageARN: vm.Version.ARN})
	}
	slices.SortFunc(output.MicroVMs, func(a, b wire.Child) int { return strings.Compare(a.ID, b.ID) }) // as a replay after a restart has them
	return output
}

// recallForks remembers the client tokens that an earlier server was given.
func (s *server) recallForks() *replays[wire.Forks] {
	families := map[string][]*engine.MicroVM{}
	var keys []string // oldest first
	for _, vm := range slices.Backward(s.Engine.List()) {
		if key := vm.ClientToken; isForkKey(key) && time.Since(vm.StartedAt) < replayWindow {
			if families[key] == nil {
				keys = append(keys, key)
			}
			families[key] = append(families[key], vm)
		}
	}
	forks := &replays[wire.Forks]{}
	for _, key := range keys {
		first := families[key][0]
		forks.rememberLocked(key, replay[wire.Forks]{first.RequestDigest, forksOutput(families[key]), first.StartedAt}) // no one else has it yet
	}
	return forks
}

// isForkKey reads a [replayKey].
func isForkKey(key string) bool {
	parts := strings.SplitN(key, " ", 4)
	return len(parts) == 4 && parts[2] == forkOperation
}

func (s *server) save(c call) (any, error) {
	var in wire.Save
	vm, err := s.copySource(c, &in)
	if err != nil {
		return nil, err
	}
	name := cmp.Or(in.ImageName, s.Catalog.SaveName(vm))
	target := arn.Image(vm.Version.Region, name)
	if c.concerns(vm.ID + " " + target); !c.caller.MayUse(target) {
		return nil, c.errNotAuthorized(target)
	}
	image, err := s.Catalog.Save(c.request.Context(), vm, name)
	isDev := s.Aliases != nil
	return wire.Saved{ImageARN: image.ARN, ImageName: image.Name, Version: image.LatestActive(), Temporary: isDev}, copyError(vm, err)
}

// copySource returns the MicroVM that the path names, and reads the body, which may be empty.
func (s *server) copySource(c call, input any) (*engine.MicroVM, error) {
	if err := decodeGuestInput(c, input); err != nil {
		return nil, err
	}
	return s.microVM(c, c.request.PathValue("microvm"))
}

func copyError(vm *engine.MicroVM, err error) error {
	switch {
	case errors.Is(err, engine.ErrNoSnapshots):
		return fault.Invalid.Named(wire.NoSnapshots, "The docker runtime has no snapshots, so it cannot fork or save a MicroVM. Use --runtime gvisor or --runtime vm, on Linux.")
	case errors.Is(err, engine.ErrTerminated):
		return fault.Conflict.Named(wire.Terminated, "The MicroVM %s has been terminated, so it cannot be copied.", vm.ID)
	}
	return err
}
