package dev

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/node/kept"
)

// keepRequest is nil for an engine that keeps nothing.
func (s *Server) keepRequest(project kept.Project) *kept.Request {
	if s.options.OneOff && s.options.Workspace == "" {
		return nil
	}
	return &kept.Request{Project: project, Sandbox: s.options.Sandbox, MicroVM: s.options.Workspace}
}

// wake resumes the named MicroVMs that were running at the last stop, and says what has been kept, here and elsewhere.
func (s *Server) wake(project kept.Project) {
	if s.options.OneOff {
		return
	}
	s.node.Engine.Wake()
	var microVMs []string
	for _, vm := range s.named() {
		if vm.Status().State == engine.Suspended {
			microVMs = append(microVMs, vm.Name+" (suspended)")
		} else {
			microVMs = append(microVMs, vm.Name)
		}
	}
	own := s.node.Place
	if own != nil && len(microVMs)+len(own.Saves()) > 0 {
		s.report.say("Kept       %s", describeKept(microVMs, own.Saves()))
	}
	for _, place := range project.Places() {
		if (own == nil || place.Dir != own.Dir) && !place.IsEmpty() {
			s.report.Warning(fmt.Sprintf("this project also has %s, which this `sandpit dev` cannot reach\nThey belong to %s.",
				describeKept(place.MicroVMs(), place.Saves()), place.User()))
		}
	}
}

// named returns the named MicroVMs that are not ending, in order of name.
func (s *Server) named() (named []*engine.MicroVM) {
	for _, vm := range s.node.Engine.List() {
		if vm.Name != "" && vm.Status().State.IsLive() {
			named = append(named, vm)
		}
	}
	slices.SortFunc(named, func(a, b *engine.MicroVM) int { return strings.Compare(a.Name, b.Name) })
	return named
}

// lastKeptNumber is the highest version of an image that a named MicroVM has, or zero. A cache that was emptied no longer knows it.
func (s *Server) lastKeptNumber(imageARN string) (last int) {
	for _, vm := range s.named() {
		if number, err := strconv.Atoi(strings.TrimSuffix(vm.Version.Version, ".0")); err == nil && vm.Version.ARN == imageARN {
			last = max(last, number)
		}
	}
	return last
}

// closeNode says what becomes of the named MicroVMs and the saves.
func (s *Server) closeNode() (terminated int, err error) {
	before := s.named()
	if s.node.Place == nil {
		if len(before) > 0 && !s.node.Engine.HasSnapshots() {
			s.report.Warning("the docker runtime has no snapshots, so these end now, with their files: " + listNames(namesOf(before, nil)))
		}
		return s.node.Close()
	}
	if awake := namesOf(before, isAwake); len(awake) > 0 {
		s.report.trace("Suspending %s…", listNames(awake))
	}
	terminated, err = s.node.Close()
	after := s.named()
	if running := namesOf(after, hasGuest); len(running) > 0 {
		s.report.Warning(fmt.Sprintf("these could not be suspended, and still run, with no network: %s\n"+
			"The next `sandpit dev` here takes them over. A restart of this machine before then loses all since their last suspend.", listNames(running)))
	}
	if saves := s.node.Place.Saves(); len(after)+len(saves) > 0 {
		s.report.trace("Kept for the next `sandpit dev`: %s", describeKept(namesOf(after, nil), saves))
	}
	return terminated, err
}

func isAwake(state engine.State) bool  { return state != engine.Suspended }
func hasGuest(state engine.State) bool { return state == engine.Running || state == engine.Suspending }

// namesOf leaves out those whose state does not match, unless matches is nil.
func namesOf(vms []*engine.MicroVM, matches func(engine.State) bool) (names []string) {
	for _, vm := range vms {
		if matches == nil || matches(vm.Status().State) {
			names = append(names, vm.Name)
		}
	}
	return names
}

func describeKept(microVMs, saves []string) string {
	var parts []string
	add := func(noun string, names []string) {
		if len(names) > 1 {
			noun += "s"
		}
		if len(names) > 0 {
			parts = append(parts, noun+" "+listNames(names))
		}
	}
	add("the MicroVM", microVMs)
	add("the save", saves)
	return strings.Join(parts, " and ")
}

func listNames(names []string) string {
	const most = 10
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
