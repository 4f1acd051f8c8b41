package catalog

import (
	"encoding/json"
	"errors"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sandpit/sandpit/internal/testkit"
)

// The file has the records that the first release wrote for e2e/serve/testdata/stores.
func TestRecordsOfTheFirstReleaseAreWrittenBackUnchanged(t *testing.T) {
	stored := testkit.Must(os.ReadFile("testdata/images-format-1.json"))(t)
	var images []Image
	testkit.Check(t, json.Unmarshal(stored, &images))
	var want, got any
	testkit.Check(t, errors.Join(json.Unmarshal(stored, &want), json.Unmarshal(testkit.Must(json.Marshal(images))(t), &got)))
	if diff := cmp.Diff(want, got); diff != "" || len(images) == 0 {
		t.Errorf("%d images (-stored +written):\n%s", len(images), diff)
	}
}
