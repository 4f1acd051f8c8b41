package catalog

import (
	"fmt"
	"testing"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/testkit"
)

// buildTemplate returns once the build has ended.
func (r *rig) buildTemplate(name string) (*Version, error) {
	upload := testkit.Must(r.NewUpload(r.t.Context(), 0))(r.t)
	defer upload.Close()
	ended := make(chan *Version)
	template := Template{Region: region, Name: name, Config: plain, TemplateBuild: TemplateBuild{Ended: func(v *Version) { ended <- v }}}
	if err := r.BuildTemplate(r.t.Context(), template, upload); err != nil {
		return nil, err
	}
	return <-ended, nil
}

func TestATemplateOutlastsDevAndTakesOverNoOtherImage(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		other := r.built("other")
		_, err := r.buildTemplate("other")
		testkit.Contains(t, fmt.Sprint(err), "not a template")
		for _, want := range []string{"1.0", "2.0"} {
			if version := testkit.Must(r.buildTemplate("mine"))(t); version.Name != want || version.Status != Active {
				t.Errorf("built %+v, want %s", version, want)
			}
		}

		r.Close()
		testkit.Check(t, DropUnneeded(r.store, r.snapshots, nil, nil))
		r.open()
		if r.state(other) != "" || r.TemplateARN("mine") != arn.Image(region, "mine") {
			t.Errorf("the next dev has %+v", r.AllImages())
		}

		testkit.Must(r.Deploy(t.Context(), Deployment{Owner: Owner{Service: "shop"}, Region: region, Name: "mine", Config: plain, Force: true}, nil))(t)
		r.await(arn.Image(region, "mine"), Updated)
		_, err = r.buildTemplate("mine")
		testkit.Contains(t, fmt.Sprint(err), "not a template")
	})
}
