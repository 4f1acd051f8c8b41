// Package remote runs commands and moves files in a MicroVM on AWS, which has no call for either.
//
// It opens the MicroVM's shell, starts a helper there (start.go), and speaks the guest protocol to that. All calls in one
// MicroVM share a session (session.go), which outlives any one connection (connect.go). So a call never sees a
// dropped connection, an expired token or a suspend: it only waits.
package remote

import (
	"context"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"

	"github.com/sandpit/sandpit/internal/util/bounded"
)

// closeTimeout bounds the wait for the helper to learn that a caller has gone.
const closeTimeout = 5 * time.Second

// MicroVM is what AWS offers of one. An error that is not a [Temporary] ends the session.
type MicroVM struct {
	ID       string
	Describe func(context.Context) (*lambdamicrovms.GetMicrovmOutput, error)
	// OpenShell returns a new terminal, which reads [io.EOF] once its shell has exited. The context bounds only the call.
	OpenShell func(context.Context) (io.ReadWriteCloser, error)
	// Helper returns the program for a processor, which is named as in GOARCH.
	Helper func(processor string) ([]byte, error)
}

// Temporary is a failure that may pass.
type Temporary struct {
	Err error
	// Crowded says that it is one of AWS's limits, for which a new call waits longer.
	Crowded bool
}

func (t *Temporary) Error() string { return t.Err.Error() }
func (t *Temporary) Unwrap() error { return t.Err }

// Sessions has one for each MicroVM that is in use. The zero value is ready, and it is safe for concurrent use.
type Sessions struct {
	// mu guards the sessions' fields too.
	mu        sync.Mutex
	byID      map[string]*session
	resumedAt map[string]time.Time
}

// Guest returns the calls of a MicroVM.
func (all *Sessions) Guest(vm MicroVM) Guest { return Guest{all, vm} }

// Resumed says that a MicroVM has been asked to resume, which AWS is slow to show.
func (all *Sessions) Resumed(id string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.resumedAt == nil {
		all.resumedAt = map[string]time.Time{}
	}
	maps.DeleteFunc(all.resumedAt, func(_ string, at time.Time) bool { return time.Since(at) > resumeTimeout })
	all.resumedAt[id] = time.Now()
	if s := all.byID[id]; s != nil {
		bounded.Signal(s.hurry)
	}
}

// Suspended says that a MicroVM has been asked to suspend, which undoes Resumed.
func (all *Sessions) Suspended(id string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.resumedAt, id)
}

// Close ends every call, and has the helpers kill the commands that are not detached.
func (all *Sessions) Close() {
	all.mu.Lock()
	sessions := slices.Collect(maps.Values(all.byID))
	all.mu.Unlock()
	var closing sync.WaitGroup
	for _, s := range sessions {
		closing.Go(s.sayGoodbye)
	}
	closing.Wait()
}
