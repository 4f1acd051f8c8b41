package protocol

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"testing"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/fault"
)

func decodeError(t *testing.T, text []byte) error {
	t.Helper()
	var e *Error
	testkit.Check(t, json.Unmarshal(text, &e))
	return e.Err()
}

// crossed returns the error as the other side sees it, and checks its text and sentinels.
func crossed(t *testing.T, err error) error {
	t.Helper()
	got := decodeError(t, testkit.Must(json.Marshal(ErrorOf(err)))(t))
	if fmt.Sprint(got) != fmt.Sprint(err) {
		t.Errorf("%q became %q", err, got)
	}
	for _, sentinel := range sentinels {
		if errors.Is(got, sentinel.err) != errors.Is(err, sentinel.err) {
			t.Errorf("%q changed in whether it matches %s", err, sentinel.name)
		}
	}
	return got
}

func TestSentinelsCross(t *testing.T) {
	for _, sentinel := range sentinels {
		_ = crossed(t, fmt.Errorf("in a call: %w", sentinel.err))
	}
	_ = crossed(t, errors.New(engine.ErrMoved.Error()))
	if err := crossed(t, nil); err != nil {
		t.Errorf("nil became %#v", err)
	}
	if errors.Is(crossed(t, ErrUnreachable), ErrUnreachable) {
		t.Error("a side that answered seems unreachable, so its call would be repeated")
	}
}

func TestEveryKindOfRefusalCrosses(t *testing.T) {
	for kind := fault.Invalid; kind <= fault.OverQuota; kind++ {
		sent := &fault.Error{Kind: kind, Name: "Own", Message: "No."}
		if got, ok := errors.AsType[*fault.Error](crossed(t, sent)); !ok || *got != *sent {
			t.Errorf("%#v became %#v", sent, got)
		}
	}
}

func TestAllThatAnErrorMatchesCrossesAtOnce(t *testing.T) {
	full := &fs.PathError{Op: "write", Path: "/home/snapshot", Err: syscall.ENOSPC}
	refusal, ended := &guest.Failure{Missing: guest.MissingPath, Message: "no file"}, &engine.EndedError{Reason: "Success.", MidCall: true}
	build := &catalog.Failure{Reason: "It failed.", OfArtifact: true, Detail: "one\ntwo", Summary: "one"}
	err := crossed(t, errors.Join(fault.Conflict.Because(full, "It is stuck."), engine.ErrClosed, engine.ErrNotRunning, refusal, ended, build))

	if got, ok := errors.AsType[*fault.Error](err); !ok || got.Kind != fault.Conflict || got.Message != "It is stuck." || got.Cause.Error() != full.Error() {
		t.Errorf("the refusal is %#v", got)
	}
	if got, ok := errors.AsType[*guest.Failure](err); !ok || *got != *refusal {
		t.Errorf("the guest's failure is %#v", got)
	}
	if got, ok := errors.AsType[*engine.EndedError](err); !ok || *got != *ended {
		t.Errorf("the end is %#v", got)
	}
	if got, ok := errors.AsType[*catalog.Failure](err); !ok || *got != *build {
		t.Errorf("the build's failure is %#v", got)
	}
}

func TestWhatANewerReleaseAddsToAnErrorIsIgnored(t *testing.T) {
	err := decodeError(t, []byte(`{"text":"gone","matches":["new","moved"],"fault":{"kind":"new","message":"No."},"new":{}}`))
	if _, refused := errors.AsType[*fault.Error](err); refused || !errors.Is(err, engine.ErrMoved) || err.Error() != "gone" {
		t.Errorf("got %#v", err)
	}
}
