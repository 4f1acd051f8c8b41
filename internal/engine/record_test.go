package engine

import (
	"cmp"
	"encoding/json"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
)

// Each source that a release can have stored is read, and written back, in each state that it can have had.
func TestStoredProgressKeepsItsMeaning(t *testing.T) {
	var (
		notRunning = []State{Pending, Suspended, Terminating}
		withGuest  = []State{Running, Suspending, Terminating}
		suspended  = []State{Suspending, Suspended, Pending, Terminating}

		image    = source{kind: fromImage, owesRun: true}
		fork     = source{kind: fromSnapshot, owesRun: true}
		asleep   = source{kind: fromSnapshot, owesRun: true, owesResume: true}
		guest    = source{kind: fromGuest, guestID: "7"}
		snapshot = source{kind: fromSnapshot, owesResume: true}
	)
	for _, c := range []struct {
		stored string
		states []State
		want   source
		// written is set if it differs. Earlier releases kept forked and asleep after the start, but never read them again.
		written string
	}{
		{`{}`, []State{Pending, Terminating}, image, ""},
		{`{"payload":"p","queued":"SUSPENDING"}`, []State{Pending, Terminating}, image, ""},
		{`{"forked":true}`, notRunning, fork, ""},
		{`{"payload":"p","forked":true,"queued":"PENDING"}`, notRunning, fork, ""},
		{`{"payload":"p","forked":true,"asleep":true}`, notRunning, asleep, ""},
		{`{"started":true,"guest":"7"}`, withGuest, guest, ""},
		{`{"started":true,"guest":"7","idled":true,"queued":"PENDING"}`, withGuest, guest, ""},
		{`{"started":true,"guest":"7","expiresAt":"2030-01-01T00:00:00Z"}`, withGuest, guest, ""},
		{`{"started":true,"forked":true,"guest":"7"}`, withGuest, guest, `{"started":true,"guest":"7"}`},
		{`{"started":true,"forked":true,"asleep":true,"guest":"7"}`, withGuest, guest, `{"started":true,"guest":"7"}`},
		{`{"started":true}`, suspended, snapshot, ""},
		{`{"started":true,"idled":true,"expiresAt":"2030-01-01T00:00:00Z"}`, suspended, snapshot, ""},
		{`{"started":true,"forked":true}`, suspended, snapshot, `{"started":true}`},
		{`{"started":true,"forked":true,"asleep":true}`, suspended, snapshot, `{"started":true}`},
		{`{"started":true,"guest":"7","endReason":"Success.","owesHook":true}`, []State{Terminating}, guest, ""},
		{`{"started":true,"endReason":"Internal service error."}`, []State{Terminating}, snapshot, ""},
	} {
		for _, state := range c.states {
			record := Record{ID: "id", Endpoint: "endpoint", Launch: Launch{Lifetime: time.Hour}, Status: Status{State: state}}
			testkit.Check(t, json.Unmarshal([]byte(c.stored), &record.Progress))
			vm := New(Options{}).fromRecord(record, &Version{})
			if vm.source != c.want || record.NamesSnapshot() != (c.want.kind == fromSnapshot) {
				t.Errorf("%s, %s: read %+v, want %+v", state, c.stored, vm.source, c.want)
			}
			again := vm.record(vm.current())
			if got := string(testkit.Must(json.Marshal(again.Progress))(t)); got != cmp.Or(c.written, c.stored) || again.Status != record.Status {
				t.Errorf("%s, %s: wrote %s and %+v", state, c.stored, got, again.Status)
			}
		}
	}
}

func TestAnImageSaysWhetherItsAppIsOwedAResume(t *testing.T) {
	from := sourceOf(StoredProgress{}, Image{OwesResume: true})
	if from != (source{kind: fromImage, owesResume: true, owesRun: true}) || from.stored() != (StoredProgress{}) {
		t.Errorf("read %+v, and wrote %+v", from, from.stored())
	}
}

func TestAGuestThatCannotBeAdoptedIsStoredAsStarted(t *testing.T) {
	for _, paused := range []bool{false, true} {
		if got := (source{kind: fromGuest, owesResume: paused}).stored(); got != (StoredProgress{Started: true}) {
			t.Errorf("wrote %+v", got)
		}
	}
}

func TestATerminatedRecordKeepsItsStatus(t *testing.T) {
	record := Record{Status: Status{State: Terminated, Reason: reasonLost, TerminatedAt: time.Now()}}
	vm := New(Options{}).fromRecord(record, &Version{})
	if again := vm.record(vm.current()); again.Status != record.Status || again.Progress != (StoredProgress{}) {
		t.Errorf("wrote %+v", again)
	}
}
