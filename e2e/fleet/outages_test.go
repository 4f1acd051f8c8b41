//go:build linux

package fleet

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/e2e/fleet/history"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestOutages(t *testing.T) {
	t.Parallel()
	s := newSite(t, 2)
	g, stranger := s.gateways[0], s.gateways[1]
	s.addWorker()
	s.deploy()
	suspended := g.run(wire.Launch{})
	g.change(history.Suspend, suspended)
	// The other gateway knows this one only as it is before each outage.
	woken := g.run(wire.Launch{})
	var live []*microVM

	during := func(begin func() (heal func()), check func(running *microVM)) {
		t.Helper()
		running := g.run(wire.Launch{})
		g.change(history.Suspend, woken)
		stranger.await(woken, history.Suspended)
		g.change(history.Resume, woken)
		live = append(live, running)
		objects := s.objects()

		heal := begin()
		for _, through := range []*gateway{stranger, g} {
			for _, vm := range []*microVM{running, woken} {
				s.eventually("it is found", func(ctx context.Context) error { return wantServes(ctx, through, vm) })
				through.mustWrite(vm)
			}
		}
		check(running)
		heal()

		for _, through := range s.gateways {
			through.await(suspended, history.Suspended)
		}
		if now := s.objects(); slices.ContainsFunc(objects, func(key string) bool { return !slices.Contains(now, key) }) {
			t.Errorf("the bucket had %v, and has %v", objects, now)
		}
	}

	withoutDatabase := func(running *microVM) {
		t.Helper()
		for _, through := range s.gateways {
			ctx := s.soon()
			_, launch := through.launch(ctx, wire.Launch{})
			_, fork := through.fork(ctx, running, wire.Fork{})
			_, extend := through.extend(ctx, running, 3600)
			_, list := through.client.List(ctx, "")
			wantRefused(t, "database is not available", launch, fork, extend, list,
				through.ask(ctx, history.Suspend, running), through.ask(ctx, history.Resume, suspended), through.ask(ctx, history.Terminate, running))
		}
	}
	during(func() func() { s.Database.Stop(); return func() { testkit.Check(t, s.Database.Reopen()) } }, withoutDatabase)
	during(func() func() { s.Database.Pause(); return s.Database.Resume }, withoutDatabase)

	withoutBucket := func(running *microVM) {
		t.Helper()
		s.eventually("the outage is noticed", func(ctx context.Context) error {
			request, _ := http.NewRequestWithContext(ctx, http.MethodGet, g.URL()+"/healthz", nil) // the URL is valid
			response := testkit.Must(once.Do(request))(t)
			if response.Body.Close(); response.StatusCode != http.StatusServiceUnavailable {
				return errors.New(response.Status)
			}
			return nil
		})
		_, fork := g.fork(s.soon(), running, wire.Fork{})
		wantRefused(t, "bucket is unavailable", fork, g.ask(s.soon(), history.Suspend, running))
		g.mustWrite(running)
		g.change(history.Terminate, g.run(wire.Launch{})) // a warm worker needs no bucket
	}
	during(func() func() { return s.bucket.begin(cut) }, withoutBucket)
	during(func() func() { return s.bucket.begin(hold) }, withoutBucket)

	g.change(history.Resume, suspended)
	for _, vm := range append(live, suspended, woken) {
		stranger.mustWrite(vm)
	}
	g.change(history.Suspend, live[0])
	s.wantNoneRanTwice()
}

func (s *site) objects() (keys []string) {
	for _, object := range testkit.Must(s.Bucket.Client().ListObjectsV2(s.soon(), &s3.ListObjectsV2Input{Bucket: &s.Bucket.Bucket}))(s.t).Contents {
		keys = append(keys, *object.Key)
	}
	return keys
}

// wantServes reads the MicroVM, and a file in it.
func wantServes(ctx context.Context, g *gateway, vm *microVM) error {
	if _, err := g.invoke(ctx, vm, "/call", ""); err != nil {
		return err
	}
	handle, err := g.client.Find(ctx, vm.ID)
	if err != nil {
		return err
	}
	_, err = handle.Exec(ctx, client.Command{Args: []string{"/app", "/ledger"}})
	return err
}

func wantRefused(t *testing.T, message string, errs ...error) {
	t.Helper()
	for i, err := range errs {
		if !strings.Contains(fmt.Sprint(err), message) {
			t.Errorf("call %d gave %v, want %q", i, err, message)
		}
	}
}
