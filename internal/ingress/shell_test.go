package ingress

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestAShellsFailureShowsTheGuestsWordsButNotTheHosts(t *testing.T) {
	var log strings.Builder
	e := &endpoint{Proxy: Proxy{Log: slog.New(slog.NewTextHandler(&log, nil))}, vm: &engine.Handle{}}
	testkit.Contains(t, e.explain(&guest.Failure{Message: "no /bin/sh"}, "1"), "no /bin/sh")
	if told := e.explain(errors.New("dial unix /var/lib/sandpit/door"), "2"); strings.Contains(told, "/var") || !strings.Contains(told, "request id 2") {
		t.Errorf("the caller is told %q", told)
	}
	testkit.Contains(t, log.String(), "requestId=2", "/var/lib/sandpit/door")
}
