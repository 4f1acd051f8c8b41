package catalog

import (
	"context"
	"slices"
	"testing"

	"github.com/sandpit/sandpit/internal/monitor/observability"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestTheMonitorHasTheSettingsThatALaunchGets(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		deploy := func(days int, outcome State) string {
			additions := Additions{Observability: observability.Settings{RetentionDays: days}}
			image := testkit.Must(r.Deploy(t.Context(), Deployment{Region: region, Name: "app", Config: plain, Additions: additions, Force: true}, nil))(t)
			r.await(image.ARN, outcome)
			return image.ARN
		}
		imageARN := deploy(1, Created)
		deploy(2, Updated)
		r.set(func() { r.during = func(context.Context) error { return &Failure{Reason: "No."} } })
		deploy(3, UpdateFailed)
		testkit.Must(r.SetStatus(t.Context(), imageARN, "2.0", Inactive))(t)
		r.restart()
		testkit.Check(t, r.Delete(t.Context(), imageARN))
		r.await(imageARN, "")
		// While it is being deleted no version is active, so the newest counts.
		if want := []int{1, 2, 1, 1, 3, -1}; !slices.Equal(r.retentions, want) {
			t.Errorf("the monitor was told of %v, want %v", r.retentions, want)
		}
	})
}
