package jsontree

import (
	"encoding/json"
	"testing"
)

func parse(t *testing.T, text string) *Map {
	t.Helper()
	value, err := From(json.RawMessage(text))
	if err != nil {
		t.Fatal(err)
	}
	return value.(*Map)
}

func TestJSONKeepsOrderAndSpelling(t *testing.T) {
	const text = `{"z":[1.10,12345678901234567890,"<&>",null,true,[],{}],"a":{"y":"\n"}}`
	if got := string(JSON(parse(t, text))); got != text {
		t.Errorf("got %s", got)
	}
}

func TestMerge(t *testing.T) {
	for _, tc := range []struct{ base, over, want string }{
		{`{"a":{"x":1},"b":2}`, `{"c":3,"a":{"y":null},"b":[]}`, `{"a":{"x":1,"y":null},"b":[],"c":3}`},
		{`{"a":[{"x":1},2,3]}`, `{"a":[{"y":1},4]}`, `{"a":[{"x":1,"y":1},4,3]}`},
		{`{"a":{"Fn::GetAtt":["A","Arn"]}}`, `{"a":{"Ref":"B"}}`, `{"a":{"Ref":"B"}}`},
		{`{"a":{"x":1}}`, `{"a":{"Fn::Transform":{}}}`, `{"a":{"x":1,"Fn::Transform":{}}}`},
		{`{"Outputs":{"A":{}}}`, `{"Outputs":{"Ref":{}}}`, `{"Outputs":{"A":{},"Ref":{}}}`},
	} {
		merged := parse(t, tc.base)
		merged.Merge(parse(t, tc.over))
		if got := string(JSON(merged)); got != tc.want {
			t.Errorf("%s under %s gave %s, want %s", tc.base, tc.over, got, tc.want)
		}
	}
}
