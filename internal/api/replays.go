package api

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// A client token is remembered for replayWindow, unless maxReplays newer ones come for the same operation.
const replayWindow, maxReplays = time.Hour, 10000

// replays makes an operation idempotent by its client token. The zero value is ready to use.
type replays[Output any] struct {
	mu      sync.Mutex
	byToken map[string]replay[Output]
	order   []string // oldest first
	// running has a channel, closed at its end, for each token whose call is under way.
	running map[string]chan struct{}
}

type replay[Output any] struct {
	input  string
	output Output
	at     time.Time
}

// do runs the operation, unless it has succeeded for this token before: then
// it returns the first output again. Racing calls with one token take turns.
func (r *replays[Output]) do(c call, clientToken string, input any, run func() (Output, error)) (output Output, err error) {
	if clientToken == "" {
		return run()
	}
	clientToken, digest := replayKey(c, clientToken, input)

	r.mu.Lock()
	defer r.mu.Unlock()
	for r.running[clientToken] != nil {
		ended := r.running[clientToken]
		r.unlocked(func() { <-ended })
	}
	for len(r.order) > 0 && (len(r.order) > maxReplays || time.Since(r.byToken[r.order[0]].at) > replayWindow) {
		delete(r.byToken, r.order[0])
		r.order = r.order[1:]
	}
	if first, seen := r.byToken[clientToken]; seen && first.input == digest {
		return first.output, nil
	} else if seen {
		return output, errTokenReused(c.operation)
	}
	if r.running == nil {
		r.running = map[string]chan struct{}{}
	}
	r.running[clientToken] = make(chan struct{})
	defer func() {
		close(r.running[clientToken])
		delete(r.running, clientToken)
	}()
	if r.unlocked(func() { output, err = run() }); err != nil {
		return output, err
	}
	r.rememberLocked(clientToken, replay[Output]{digest, output, time.Now()})
	return output, nil
}

// unlocked lets go of the lock for the length of work.
func (r *replays[Output]) unlocked(work func()) {
	r.mu.Unlock()
	defer r.mu.Lock()
	work()
}

func (r *replays[Output]) rememberLocked(key string, first replay[Output]) {
	if r.byToken == nil {
		r.byToken = map[string]replay[Output]{}
	}
	r.byToken[key] = first
	r.order = append(r.order, key)
}

// replayKey keeps callers apart, so that none is given another's output.
func replayKey(c call, clientToken string, input any) (key, digest string) {
	encoded, _ := json.Marshal(input) // it was decoded from JSON
	return strings.Join([]string{c.caller.ID, c.region, c.operation.Name, clientToken}, " "), fmt.Sprintf("%x", sha256.Sum256(encoded))
}

// recallLaunches remembers the client tokens that an earlier server was given.
func (s *server) recallLaunches() {
	s.launches.mu.Lock()
	defer s.launches.mu.Unlock()
	for _, vm := range slices.Backward(s.Engine.List()) {
		if vm.ClientToken != "" && !isForkKey(vm.ClientToken) && time.Since(vm.StartedAt) < replayWindow {
			s.launches.rememberLocked(vm.ClientToken, replay[microVMOutput]{vm.RequestDigest, launchedOutput(vm), vm.StartedAt})
		}
	}
}
