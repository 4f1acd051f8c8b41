package dashboard

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/sandpit/sandpit/internal/engine"
)

const (
	idPrefix = "microvm-"
	maxTerms = 20
	// These are a search's states, besides the engine's.
	liveState, failedState = "LIVE", "FAILED"
)

// termPattern lets quotes hold spaces, as in team="red fox".
var termPattern = regexp.MustCompile(`(?:[^\s"]|"[^"]*"?)+`)

// search selects MicroVMs. Its zero value matches all.
type search struct {
	imageARN, state string
	terms           []func(*engine.Handle) bool
}

func parseSearch(given url.Values) (search, error) {
	s := search{imageARN: given.Get("image"), state: given.Get("state")}
	terms := termPattern.FindAllString(given.Get("search"), maxTerms+1)
	if len(terms) > maxTerms {
		return s, refuse(http.StatusBadRequest, "A search may have at most %d terms.", maxTerms)
	}
	for _, term := range terms {
		s.terms = append(s.terms, parseTerm(strings.ReplaceAll(term, `"`, "")))
	}
	return s, nil
}

// parseTerm compares exactly where a term names a field, since a search may choose what is terminated.
func parseTerm(term string) func(*engine.Handle) bool {
	switch field, value, found := strings.Cut(term, ":"); {
	case found && field == "name":
		return func(vm *engine.Handle) bool { return vm.Name == value }
	case found && field == "owner":
		return func(vm *engine.Handle) bool { return vm.Owner.Name == value }
	case found && field == "parent":
		prefix := wholePrefix(value)
		return func(vm *engine.Handle) bool { return strings.HasPrefix(vm.Parent, prefix) }
	}
	if key, value, found := strings.Cut(term, "="); found {
		return func(vm *engine.Handle) bool {
			has, labelled := vm.Labels[key]
			return labelled && has == value
		}
	}
	term, prefix := strings.ToLower(term), wholePrefix(term)
	has := func(text string) bool { return strings.Contains(strings.ToLower(text), term) }
	return func(vm *engine.Handle) bool {
		for key, value := range vm.Labels {
			if has(key) || has(value) {
				return true
			}
		}
		return strings.HasPrefix(vm.ID, prefix) || has(vm.Name) || has(vm.Owner.Name)
	}
}

// wholePrefix turns a short id, as the page shows it, into the start of a whole one.
func wholePrefix(id string) string {
	return idPrefix + strings.TrimPrefix(strings.ToLower(id), idPrefix)
}

func (s search) matches(vm *engine.Handle, status engine.Status) bool {
	inState := s.state == "" || s.state == string(status.State) || s.state == liveState && status.State.IsLive() || s.state == failedState && status.Failed()
	if !inState || s.imageARN != "" && s.imageARN != vm.Version.ARN {
		return false
	}
	for _, matches := range s.terms {
		if !matches(vm) {
			return false
		}
	}
	return true
}
