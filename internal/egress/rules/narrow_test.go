package rules

import (
	"reflect"
	"strings"
	"testing"
)

func allow(entries ...string) Rules { return Rules{Restricted: true, Allow: entries} }

func TestALaunchCannotWidenItsImagesRules(t *testing.T) {
	listed := allow("pypi.org", "*.github.com", "10.20.0.0/16")
	listed.Secrets = []Secret{{"api.example.com", "X-Key", "image"}}
	for _, c := range []struct {
		image            Rules
		allowed, refused string
	}{
		{Rules{}, "pypi.org *.github.com 8.8.8.0/24 host.sandpit.internal", "10.0.0.1 0.0.0.0/0 127.0.0.1 8.0.0.0/6 100.64.0.0/10"},
		{allow(), "", "pypi.org *.org 8.8.8.8"},
		{allow("0.0.0.0/0"), "0.0.0.0/0 10.0.0.0/8 126.0.0.0/7", "127.0.0.1 127.0.0.0/8 pypi.org"},
		{allow("127.0.0.0/8"), "127.0.0.1", "126.0.0.0/7"},
		{
			listed, "PyPI.org. api.github.com *.github.com *.a.github.com 10.20.3.0/24 10.20.0.5 api.example.com",
			"*.pypi.org a.pypi.org github.com *.com *.notgithub.com 10.20.0.0/15 10.21.0.1 8.8.8.8 *.api.example.com",
		},
	} {
		for entry := range strings.FieldsSeq(c.allowed) {
			if got, err := c.image.Narrow(allow(entry)); err != nil || !got.Restricted || !reflect.DeepEqual(got.Allow, []string{entry}) {
				t.Errorf("%v narrowed to %s: got %v, %v", c.image, entry, got, err)
			}
		}
		for entry := range strings.FieldsSeq(c.refused) {
			if _, err := c.image.Narrow(allow(entry)); err == nil || !strings.Contains(err.Error(), entry) {
				t.Errorf("%v narrowed to %s: got %v, want an error that names it", c.image, entry, err)
			}
		}
	}
	for _, own := range []Rules{{Secrets: []Secret{{"example.org", "X-Key", "hidden"}}}, {SelfTerminate: true}, allow("https://pypi.org")} {
		if _, err := listed.Narrow(own); err == nil || strings.Contains(err.Error(), "hidden") {
			t.Errorf("narrowed to %v: got %v, want an error without the value", own, err)
		}
	}
}

func TestALaunchsSecretsJoinItsImages(t *testing.T) {
	key, other, elsewhere := Secret{"a.com", "X-Key", "image"}, Secret{"a.com", "X-Other", "image"}, Secret{"b.com", "X-Key", "image"}
	own := Secret{"A.com.", "x-key", "launch"}
	image := Rules{Secrets: []Secret{key, other, elsewhere}, SelfTerminate: true}
	for name, c := range map[string]struct {
		own  Rules
		want []Secret
	}{
		"no rules":                     {Rules{}, image.Secrets},
		"the same header is replaced":  {Rules{Secrets: []Secret{own}}, []Secret{own, other, elsewhere}},
		"none":                         {allow(), nil},
		"a closed host has no secrets": {allow("b.com"), []Secret{elsewhere}},
		"a secret keeps its host open": {Rules{Restricted: true, Secrets: []Secret{own}}, []Secret{own, other}},
	} {
		got, err := image.Narrow(c.own)
		if err != nil || len(got.Secrets)+len(c.want) > 0 && !reflect.DeepEqual(got.Secrets, c.want) || !got.SelfTerminate || got.Restricted != c.own.Restricted {
			t.Errorf("%s: got %+v, %v; want the secrets %v", name, got, err, c.want)
		}
	}
}
