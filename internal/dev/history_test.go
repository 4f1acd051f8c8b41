package dev

import (
	"errors"
	"slices"
	"testing"

	"github.com/sandpit/sandpit/internal/config"
)

func (h *history) try(name, builds, published string, err error) {
	attempt := h.begin(&config.Service{Region: "us-east-1"}, &config.Sandbox{ImageName: name})
	if builds != "" {
		attempt.building(builds)
	}
	attempt.end(published, err)
}

func TestHistoryRecordsEachChangeOfOutcome(t *testing.T) {
	var h history
	broken := errors.New("broken")
	h.try("app", "", "1.0", nil) // from the cache
	h.try("app", "", "1.0", nil)
	h.try("app", "2.0", "1.0", errEdited)
	h.try("app", "2.0", "1.0", broken)
	h.try("app", "", "1.0", broken)
	h.try("app", "", "1.0", nil)
	h.try("app", "2.0", "2.0", nil)
	h.try("app", "", "2.0", nil)

	var got []string
	for _, build := range h.current().Builds {
		got = append(got, build.ID+" "+build.Version+" "+string(build.State))
	}
	if want := []string{"1 1.0 REUSED", "2 2.0 CANCELLED", "3 2.0 FAILED", "4  FAILED", "5 1.0 REUSED", "6 2.0 SUCCESSFUL"}; !slices.Equal(got, want) {
		t.Errorf("the builds are %q, want %q", got, want)
	}
}

func TestOneSandboxCannotCrowdOutAnothersBuilds(t *testing.T) {
	var h history
	h.try("quiet", "1.0", "1.0", nil)
	for range 2 * keptBuilds {
		h.try("busy", "1.0", "", errors.New("broken"))
	}
	if builds := h.current().Builds; len(builds) != keptBuilds+1 || builds[0].ID != "1" || builds[1].ID != "52" {
		t.Errorf("there are %d, and the first are %+v", len(builds), builds[:2])
	}
}
