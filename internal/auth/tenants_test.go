package auth

import (
	"encoding/json"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestAQuotaChangesOnlyForAConfinedKey(t *testing.T) {
	keys := testkit.Must(OpenKeys(state.Home(t.TempDir())))(t)
	admin := testkit.Must(keys.Create("admin", nil))(t)
	tenant := testkit.Must(keys.CreateConfined("acme", nil, Quota{MicroVMs: 2, Saves: 3}))(t)
	if (Caller{Key: admin.Key}).Limited() || !(Caller{Key: tenant.Key}).Limited() {
		t.Error("only the confined key should be limited")
	}
	for name, limit := range map[string]int{"admin": 1, "acme": -1, "nobody": 1} {
		if _, err := keys.SetQuota(name, func(q *Quota) { q.MicroVMs = limit }); err == nil {
			t.Errorf("%s was given %d", name, limit)
		}
	}
	testkit.Must(keys.SetQuota("acme", func(q *Quota) { q.MicroVMs = 5 }))(t)
	if quota := testkit.Must(keys.QuotaOf(tenant.ID))(t); quota != (Quota{MicroVMs: 5, Saves: 3}) {
		t.Errorf("its quota is %+v", quota)
	}
}

func TestANewSecretEndsTheOldOnesCallsAndKeepsTheKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys := testkit.Must(OpenKeys(state.Home(t.TempDir())))(t)
		old := testkit.Must(keys.CreateConfined("acme", nil, Quota{}))(t)
		oldCall, stopOld := keys.Watch(t.Context(), old.ID, old.Rotations)
		defer stopOld()
		rotated := testkit.Must(keys.Rotate("acme"))(t)
		newCall, stopNew := keys.Watch(t.Context(), rotated.ID, rotated.Rotations)
		defer stopNew()
		time.Sleep(3 * time.Second)

		if keys.Exists(old.ID, old.Rotations) || !keys.Exists(old.ID, rotated.Rotations) {
			t.Error("preview links would not end with the old secret")
		}
		_, err := keys.SignIn(old.ID, old.Secret, time.Now().Add(time.Hour))
		if rotated.ID != old.ID || !rotated.Confined || err == nil || !IsRevoked(oldCall) || newCall.Err() != nil {
			t.Errorf("it became %+v; the old secret got %v, its call %v, and the new one's %v", rotated.Key, err, oldCall.Err(), newCall.Err())
		}
	})
}

func TestTheFirstReleaseFindsNoSecretInAConfinedKey(t *testing.T) {
	keys := testkit.Must(OpenKeys(state.Home(t.TempDir())))(t)
	tenant := testkit.Must(keys.CreateConfined("acme", nil, Quota{}))(t)
	var asItReads SecretKey
	testkit.Check(t, json.Unmarshal(testkit.Must(os.ReadFile(keys.storage.Where(tenant.ID)))(t), &asItReads))
	if asItReads.Secret != "" || testkit.Must(keys.find(tenant.ID))(t).Secret != tenant.Secret {
		t.Errorf("it would read %+v", asItReads)
	}
}
