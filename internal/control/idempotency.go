package control

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// A client token is remembered for replayWindow, unless maxReplays newer ones come for the same operation.
const replayWindow, maxReplays = time.Hour, 10000

const maxClientTokenChars = 128

// ErrTokenReused refuses a client token that an earlier call with other input has used.
var ErrTokenReused = fault.Invalid.Errorf("The provided clientToken was used with different request parameters.")

// Idempotency tells a repeated call from a new one. With the zero value, every call is new.
type Idempotency struct{ clientToken, digest string }

// ByClientToken takes the request as its protocol decoded it. The digest of its JSON is
// stored with a MicroVM, so that JSON must stay the same from one release to the next.
func ByClientToken(clientToken string, request any) Idempotency {
	if clientToken == "" {
		return Idempotency{}
	}
	encoded, _ := json.Marshal(request) // it was decoded from JSON
	return Idempotency{clientToken, fmt.Sprintf("%x", sha256.Sum256(encoded))}
}

func (i Idempotency) check() error {
	if utf8.RuneCountInString(i.clientToken) > maxClientTokenChars {
		return fault.Invalid.Errorf("The client token may have at most %d characters.", maxClientTokenChars)
	}
	return nil
}

// key keeps callers apart, so that none is given another's output. It is a stored format, and empty without a token.
func (i Idempotency) key(call *Call) string {
	if i.clientToken == "" {
		return ""
	}
	return strings.Join([]string{call.Caller.ID, call.Region, call.Operation, i.clientToken}, " ")
}

// Replays remembers one operation's outputs by client token. The zero value is ready for concurrent use.
type Replays[Output any] struct {
	mu    sync.Mutex
	byKey map[string]replay[Output]
	order []string // oldest first
	turns turns
}

type replay[Output any] struct {
	digest string
	output Output
	at     time.Time
}

// Do runs the operation, unless it has succeeded for this token before: then it returns
// the first output again. Racing calls with one token take turns. No lock is held during run.
func (r *Replays[Output]) Do(call *Call, idempotency Idempotency, run func() (Output, error)) (output Output, err error) {
	key := idempotency.key(call)
	if key == "" {
		return run()
	}
	defer r.turns.take(key)()
	if first, seen := r.find(key); seen {
		if first.digest != idempotency.digest {
			return output, ErrTokenReused
		}
		return first.output, nil
	}
	output, err = run()
	if err == nil {
		r.remember(key, replay[Output]{idempotency.digest, output, time.Now()})
	}
	return output, err
}

func (r *Replays[Output]) find(key string) (first replay[Output], seen bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.order) > 0 && (len(r.order) > maxReplays || time.Since(r.byKey[r.order[0]].at) > replayWindow) {
		delete(r.byKey, r.order[0])
		r.order = r.order[1:]
	}
	first, seen = r.byKey[key]
	return first, seen
}

func (r *Replays[Output]) remember(key string, first replay[Output]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byKey == nil {
		r.byKey = map[string]replay[Output]{}
	}
	r.byKey[key] = first
	r.order = append(r.order, key)
}

// recallTokens remembers the client tokens that an earlier server was given.
func (s *Service) recallTokens() {
	made := map[string][]*engine.MicroVM{}
	var keys []string // oldest first
	for _, vm := range slices.Backward(s.Engine.List()) {
		if key := vm.ClientToken; key != "" && time.Since(vm.StartedAt) < replayWindow {
			if made[key] == nil {
				keys = append(keys, key)
			}
			made[key] = append(made[key], vm)
		}
	}
	for _, key := range keys {
		vms := made[key]
		newest := vms[len(vms)-1]
		if parts := strings.SplitN(key, " ", 4); len(parts) == 4 && parts[2] == OpFork {
			s.forks.remember(key, replay[[]*engine.MicroVM]{newest.RequestDigest, sortedByID(vms), newest.StartedAt})
		} else {
			s.launches.remember(key, replay[*engine.MicroVM]{newest.RequestDigest, newest, newest.StartedAt})
		}
	}
}
