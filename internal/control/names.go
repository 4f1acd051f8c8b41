package control

import (
	"regexp"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// The names of the refusals that concern a MicroVM's name.
const (
	NameTaken   = "NameTakenException"
	UnknownName = "NameNotFoundException"
)

const (
	idPrefix           = "microvm-"
	maxLabels          = 50
	maxLabelValueChars = 256
)

// A name has no colon or slash, so that it can stand before a path in `cp`, and in a URL.
var (
	namePattern     = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9][\w.@+-]{0,127}$`) })
	labelKeyPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\w[\w./-]{0,127}$`) })
)

func checkName(name string) error {
	switch {
	case name == "":
	case !namePattern().MatchString(name):
		return fault.Invalid.Errorf("%.150q cannot name a MicroVM. Give up to 128 letters, digits and _.@+-, starting with a letter or a digit.", name)
	case strings.HasPrefix(name, idPrefix):
		return fault.Invalid.Errorf("A name may not start with %q, as ids do. Choose another.", idPrefix)
	}
	return nil
}

func checkLabels(labels map[string]string) error {
	if len(labels) > maxLabels {
		return fault.Invalid.Errorf("A MicroVM may have at most %d labels, and %d were given.", maxLabels, len(labels))
	}
	for key, value := range labels {
		if !labelKeyPattern().MatchString(key) {
			return fault.Invalid.Errorf("%.150q cannot be a label's key. Give up to 128 letters, digits and _./-, such as user.", key)
		}
		if utf8.RuneCountInString(value) > maxLabelValueChars || strings.ContainsFunc(value, unicode.IsControl) {
			return fault.Invalid.Errorf("The value of the label %s may have at most %d characters, and no control character.", key, maxLabelValueChars)
		}
	}
	return nil
}

// findNamed returns the caller's own live MicroVM of that name.
func (s *Service) findNamed(call *Call, name string) (*engine.Handle, error) {
	vm, err := s.Backend.Named(call.Caller.ID, name)
	if err != nil {
		return nil, err
	}
	if vm == nil || !call.sees(vm) {
		return nil, fault.NotFound.Named(UnknownName, "You have no MicroVM named %.150q.", name)
	}
	if status := vm.Status(); !status.State.IsLive() {
		message := "You have no MicroVM named %q. The last one, %s, has terminated."
		if status.Reason != "" {
			return nil, fault.NotFound.Named(UnknownName, message+" Its reason: %s", name, vm.ID, status.Reason)
		}
		return nil, fault.NotFound.Named(UnknownName, message, name, vm.ID)
	}
	return vm, nil
}

// claimName returns the live MicroVM that has the name, if one does. Until release is called, no other call can take it.
// A call that needs its tenant's turn too takes that afterwards.
func (s *Service) claimName(call *Call, name string) (holder *engine.Handle, release func(), err error) {
	if name == "" {
		return nil, func() {}, nil
	}
	if release, err = s.Backend.TakeTurn("name " + call.Caller.ID + " " + name); err != nil {
		return nil, nil, err
	}
	holder, err = s.Backend.Named(call.Caller.ID, name)
	if holder != nil && !holder.Status().State.IsLive() {
		holder, err = nil, holder.StoreEnd() // otherwise a crash could bring it back, beside the next one of its name
	}
	if err != nil {
		release()
		return nil, nil, err
	}
	return holder, release, nil
}

func errNameTaken(holder *engine.Handle) error {
	return fault.Conflict.Named(NameTaken, "The name %s is taken by %s, in %s. Use that one, terminate it, or choose another name.",
		holder.Name, holder.ID, holder.Region)
}
