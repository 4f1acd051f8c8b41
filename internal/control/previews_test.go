package control

import (
	"context"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/testkit"
)

// keySet has the ids of the keys that exist.
type keySet map[string]bool

func (k keySet) Exists(id string, _ int) bool { return k[id] }

func (keySet) Watch(ctx context.Context, _ string, _ int) (context.Context, func()) {
	return ctx, func() {}
}

func TestPreviewsAreBoundedAndThoseThatHaveEndedMakeRoom(t *testing.T) {
	run(t, func(r *rig) {
		keys := keySet{"admin-id": true, "intern-id": true}
		r.Previews = ingress.NewPreviews(ingress.PreviewOptions{Keys: keys}, nil)
		vm := r.running("app", Idempotency{})
		create := func(call *Call, port, seconds int, want string) {
			r.t.Helper()
			_, err := r.CreatePreview(r.t.Context(), call, vm.ID, port, &seconds)
			if (err == nil) != (want == "") || err != nil && ErrorName(err) != want {
				r.t.Fatalf("port %d for %d seconds: got %v, want %s", port, seconds, err, want)
			}
		}
		for _, bad := range [][2]int{{0, 60}, {65536, 60}, {80, 0}, {80, MaxPreviewSeconds + 1}} {
			create(callBy("admin"), bad[0], bad[1], "ValidationException")
		}
		create(callBy("intern", "other"), 80, 60, "ResourceNotFoundException")

		create(callBy("intern"), 80, MaxPreviewSeconds, "")
		create(callBy("admin"), 80, 60, "")
		for range MaxPreviews - 2 {
			create(callBy("admin"), 80, 3600, "")
		}
		for _, endOne := range []func(){func() { time.Sleep(time.Minute) }, func() { delete(keys, "intern-id") }} {
			create(callBy("admin"), 80, 3600, TooManyPreviews)
			endOne()
			if listed := testkit.Must(r.ListPreviews(r.t.Context(), callBy("admin"), vm.ID))(r.t); len(listed) != MaxPreviews-1 {
				r.t.Errorf("%d are listed", len(listed))
			}
			create(callBy("admin"), 80, 3600, "")
		}
	})
}
