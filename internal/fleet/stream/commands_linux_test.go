package stream_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime/command"
	"github.com/sandpit/sandpit/internal/testkit"
)

func randomBytes(n int) []byte {
	data := make([]byte, n)
	rand.Read(data)
	return data
}

func readOutput(ctx context.Context, reader *command.Reader, into *bytes.Buffer) error {
	for !reader.Done() {
		output, _, err := reader.Next(ctx)
		if err != nil {
			return err
		}
		for _, chunk := range output {
			into.Write(chunk.Data)
		}
	}
	return nil
}

// cat is spawned, since an init beside an app ends any other command with its connection.
func (r *rig) cat() *command.Reader {
	return testkit.Must(r.Commands().Spawn(r.t.Context(), guest.Command{Args: []string{"cat"}, Stdin: true}))(r.t)
}

func TestACommandRunsWithItsLaunchsVariables(t *testing.T) {
	r := newRig(t, engine.Launch{Private: engine.Private{Env: []string{"WORD=hello"}}})
	reader := testkit.Must(r.Commands().Exec(t.Context(), guest.Command{Args: []string{"sh", "-c", "printf $WORD; exit 3"}}))(t)
	defer reader.Close()
	var got bytes.Buffer
	if err := readOutput(t.Context(), reader, &got); err != nil || got.String() != "hello" || reader.Status.ExitCode != 3 {
		t.Errorf("got %q, %+v, %v", &got, reader.Status, err)
	}
	_, err := r.Commands().Exec(t.Context(), guest.Command{Args: []string{"/no/such/program"}})
	wantMissing(t, err, guest.MissingProgram)
}

func TestInputAndOutputOutlastEveryDisruption(t *testing.T) {
	r := newRig(t, engine.Launch{})
	reader := r.cat()
	defer reader.Close()
	id := reader.Status.ID
	var sent, got bytes.Buffer
	read := inBackground(func() error { return readOutput(t.Context(), reader, &got) })
	for _, disrupt := range r.disruptions() {
		input := randomBytes(2 << 20)
		sent.Write(input)
		written := inBackground(func() error { return r.Commands().Write(t.Context(), id, input, false) })
		disrupt()
		testkit.Check(t, written())
	}
	testkit.Check(t, r.Commands().Write(t.Context(), id, nil, true))
	if err := read(); err != nil || !bytes.Equal(got.Bytes(), sent.Bytes()) {
		t.Errorf("read %d bytes, which are not the %d that were sent: %v", got.Len(), sent.Len(), err)
	}
}

func TestOnlyANewCallResumes(t *testing.T) {
	r := newRig(t, engine.Launch{AutoResume: true})
	reader := r.cat()
	defer reader.Close()
	r.suspend()
	brief, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, _, err := reader.Next(brief)
	wantError(t, err, context.DeadlineExceeded)
	r.awaitNoCalls()
	if state := r.vm.Status().State; state != engine.Suspended {
		t.Fatalf("a reader left it %s", state)
	}
	testkit.Must(r.Commands().List(t.Context()))(t)
	testkit.Check(t, r.Commands().Write(t.Context(), reader.Status.ID, []byte("late"), true))
	var got bytes.Buffer
	if err := readOutput(t.Context(), reader, &got); err != nil || got.String() != "late" {
		t.Errorf("got %q, %v", &got, err)
	}
}

func TestCommandsFailAsTheEngineDoes(t *testing.T) {
	r := newRig(t, engine.Launch{})
	reader := r.cat()
	defer reader.Close()
	r.suspend()
	_, err := r.Commands().List(t.Context())
	wantError(t, err, engine.ErrNotRunning)
	r.terminate()
	_, _, err = reader.Next(t.Context())
	wantEnded(t, err, true)
	_, err = r.Commands().List(t.Context())
	wantEnded(t, err, false)
}

func TestACallerThatLeavesEndsItsWait(t *testing.T) {
	r := newRig(t, engine.Launch{})
	reader := r.cat()
	defer reader.Close()
	ctx, leave := context.WithCancel(t.Context())
	waited := inBackground(func() error {
		_, err := r.Commands().Status(ctx, reader.Status.ID, true)
		return err
	})
	testkit.Eventually(t, "it has connected", func() bool { return r.connections.Load() == 2 })
	leave()
	wantError(t, waited(), context.Canceled)
	testkit.Eventually(t, "only the reader is left", func() bool { return r.calls.Load() == 1 })
	testkit.Check(t, r.Commands().Write(t.Context(), reader.Status.ID, nil, true))
}
