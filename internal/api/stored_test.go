package api

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/testkit"
)

// fill gives every field a value, so that one which a conversion forgets is missed.
func fill(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			if v.Field(i).CanSet() {
				fill(v.Field(i))
			}
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
	case reflect.String:
		v.SetString("x")
	case reflect.Bool:
		v.SetBool(true)
	default:
		v.Set(reflect.ValueOf(1).Convert(v.Type()))
	}
}

func TestNoSettingIsLostBetweenTheWireAndTheCatalog(t *testing.T) {
	var full wire.Config
	fill(reflect.ValueOf(&full).Elem())
	for _, config := range []wire.Config{full, {}, {Resources: []wire.Resources{}}} {
		if back := wireConfig(StoredConfig(config)); !reflect.DeepEqual(back, config) {
			t.Errorf("%+v came back as %+v", config, back)
		}
	}

	var additions wire.Additions
	fill(reflect.ValueOf(&additions).Elem())
	sent, stored := testkit.Must(json.Marshal(additions))(t), testkit.Must(json.Marshal(storedAdditions(additions)))(t)
	if !bytes.Equal(sent, stored) {
		t.Errorf("%s is stored as %s", sent, stored)
	}
}

// A launch's record keeps a hash of this, by which a repeat is known after an upgrade.
func TestALaunchsInputHasTheJSONOfTheFirstRelease(t *testing.T) {
	var in runInput
	fill(reflect.ValueOf(&in).Elem())
	const want = `{"imageIdentifier":"x","imageVersion":"x","executionRoleArn":"x",` +
		`"idlePolicy":{"maxIdleDurationSeconds":1,"suspendedDurationSeconds":1,"autoResumeEnabled":true},"maximumDurationInSeconds":1,"runHookPayload":"x",` +
		`"logging":{"disabled":{},"cloudWatch":{"logGroup":"x","logStream":"x"}},` +
		`"ingressNetworkConnectors":["x"],"egressNetworkConnectors":["x"],"kmsKeyIdentifier":"x","clientToken":"x"}`
	if got := string(testkit.Must(json.Marshal(in))(t)); got != want {
		t.Errorf("got %s", got)
	}
}
