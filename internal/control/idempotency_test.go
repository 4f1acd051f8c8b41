package control

import (
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/testkit"
)

func withoutEngine() *Service { return &Service{Options{Backend: Local(nil)}} }

func TestOnlyCallsWithOneTokenWaitForEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c := withoutEngine(), &Call{}
		release, outputs := make(chan struct{}), make(chan string, 3)
		send := func(token, output string, gate <-chan struct{}) {
			got, _ := s.Once(c, ByClientToken(token, nil), func() (any, error) { <-gate; return output, nil })
			outputs <- string(got)
		}
		open := make(chan struct{})
		close(open)

		go send("slow", "first", release)
		synctest.Wait()
		go send("slow", "second", open)
		go send("other", "other", open)
		synctest.Wait()
		close(release)
		if got := <-outputs + " " + <-outputs + " " + <-outputs; got != `"other" "first" "first"` {
			t.Errorf("got %s", got)
		}
	})
}

func TestOnlyTheNewestTokensAreRemembered(t *testing.T) {
	s, c := withoutEngine(), &Call{}
	send := func(token, output int) string {
		got, _ := s.Once(c, ByClientToken(strconv.Itoa(token), nil), func() (any, error) { return output, nil })
		return string(got)
	}
	s.remember("launches acme", launchCount{Spent: 1})
	for token := range maxMemos + 1 {
		send(token, 1)
	}
	if kept, dropped := send(1, 2), send(0, 2); kept != "1" || dropped != "2" {
		t.Errorf("the oldest token that is kept gave %s, and the one before it %s", kept, dropped)
	}
	if !testkit.Must(s.recall("launches acme", new(launchCount)))(t) {
		t.Error("the tokens have pushed out a count of launches")
	}
}

func TestALaunchThatReusesAMicroVMRemembersItsToken(t *testing.T) {
	run(t, func(r *rig) {
		ctx, request := r.t.Context(), named("work")
		first := r.must(callBy("ada"), request)
		send := func(input string) (*engine.Handle, error) {
			request.Idempotency = ByClientToken("once", input)
			vm, _, err := r.FindOrLaunch(ctx, callBy("ada"), request)
			return vm, err
		}
		testkit.Must(send("input"))(r.t)
		testkit.Check(r.t, r.Terminate(ctx, callBy("ada"), first.ID))
		if again := testkit.Must(send("input"))(r.t); again.ID != first.ID {
			r.t.Error("a repeated call made a new MicroVM")
		}
		if _, err := send("other input"); !errors.Is(err, ErrTokenReused) {
			r.t.Errorf("the token with other input gave %v", err)
		}
		time.Sleep(MemoLifetime + time.Second)
		if later := testkit.Must(send("other input"))(r.t); later.ID == first.ID {
			r.t.Error("the token was remembered for too long")
		}
	})
}
