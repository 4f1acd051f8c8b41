package e2b

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/paging"
)

const maxPageSize = 100

func (s *Server) list(usualStates ...phase) func(*call) error {
	return func(c *call) error {
		matches, err := s.filterOf(c, usualStates)
		if err != nil {
			return err
		}
		wanted, err := pageOf(c)
		if err != nil {
			return err
		}
		// To E2B, one that is terminating is gone already.
		all, err := s.Control.List(c.Call, control.Filter{Live: true, Page: wanted, Match: func(vm *engine.Handle) bool { return vm.Status().State.IsLive() && matches(vm) }})
		if err != nil {
			return err
		}
		return replyPage(c, all, func(vm *engine.Handle) string { return paging.Position(vm.StartedAt, vm.ID) },
			func(vm *engine.Handle) listedSandbox { return s.listedOf(c, vm) })
	}
}

func (s *Server) filterOf(c *call, states []phase) (matches func(*engine.Handle) bool, err error) {
	query := c.r.URL.Query()
	if given := strings.Join(query["state"], ","); given != "" {
		states = nil
		for name := range strings.SplitSeq(given, ",") {
			if phase(name) != running && phase(name) != paused {
				return nil, fault.Invalid.Errorf("The state must be running or paused, and is %.50q.", name)
			}
			states = append(states, phase(name))
		}
	}
	metadata, err := parseMetadata(query.Get("metadata"))
	if err != nil {
		return nil, fault.Invalid.Errorf("The metadata filter is not an escaped query: %.200v", err)
	}
	since, err := time.Parse(time.RFC3339, cmp.Or(query.Get("startedAfter"), "1970-01-01T00:00:00Z"))
	if err != nil {
		return nil, fault.Invalid.Errorf("startedAfter must be a time such as 2026-01-31T12:00:00Z.")
	}
	template, imageARN := query.Get("template"), ""
	if template != "" {
		image, _, err := s.findTemplate(c.Call, template)
		if err != nil && !fault.NotFound.Has(err) {
			return nil, err
		}
		imageARN = image.ARN
	}
	return func(vm *engine.Handle) bool {
		return slices.Contains(states, phaseOf(vm)) && !vm.StartedAt.Before(since) && (template == "" || vm.Version.ARN == imageARN) && hasMetadata(vm, metadata)
	}, nil
}

// parseMetadata undoes the SDKs' escaping: of each key and value, and then of them all as a query.
func parseMetadata(filter string) (map[string]string, error) {
	query, err := url.ParseQuery(filter)
	if err != nil {
		return nil, err
	}
	metadata := map[string]string{}
	for escaped, values := range query {
		key, badKey := url.PathUnescape(escaped)
		value, badValue := url.PathUnescape(values[0])
		if err := cmp.Or(badKey, badValue); err != nil {
			return nil, err
		}
		metadata[key] = value
	}
	return metadata, nil
}

func hasMetadata(vm *engine.Handle, wanted map[string]string) bool {
	for key, value := range wanted {
		has, found := vm.Labels[key]
		if !found {
			has, found = vm.Annotations[key]
		}
		if !found || has != value {
			return false
		}
	}
	return true
}

var positionForm = regexp.MustCompile(`^\d{20} `)

// replyPage sends a page of items. Their positions are from [paging.Position].
func replyPage[T, Item any](c *call, all []T, positionOf func(T) string, view func(T) Item) error {
	request, err := pageOf(c)
	if err != nil {
		return err
	}
	page, next := paging.Cut(request, all, positionOf, view)
	if next != "" {
		c.w.Header().Set("X-Next-Token", base64.RawURLEncoding.EncodeToString([]byte(next)))
	}
	return c.reply(http.StatusOK, page)
}

func pageOf(c *call) (paging.Request, error) {
	query := c.r.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(maxPageSize)))
	if err != nil || limit < 1 || limit > maxPageSize {
		return paging.Request{}, fault.Invalid.Errorf("The limit must be from 1 to %d.", maxPageSize)
	}
	oldestFirst, known := map[string]bool{"": false, "desc": false, "asc": true}[query.Get("order")]
	if !known {
		return paging.Request{}, fault.Invalid.Errorf("The order must be asc or desc.")
	}
	after, err := base64.RawURLEncoding.DecodeString(query.Get("nextToken"))
	if err != nil || len(after) > 0 && !positionForm.Match(after) {
		return paging.Request{}, fault.Invalid.Errorf("nextToken must be the X-Next-Token of an earlier reply.")
	}

	request := paging.Request{Size: limit, OldestFirst: oldestFirst}
	if len(after) > 0 {
		request.After = new(string(after))
	}
	return request, nil
}
