package template

import (
	"encoding/json"
	"strings"

	"github.com/sandpit/sandpit/internal/config"
)

// An expression is anything that encodes as text, a list or a CloudFormation function.
type expression = any

type ref struct {
	ID string `json:"Ref"`
}

type getAtt struct {
	Path [2]string `json:"Fn::GetAtt"`
}

// sub is text in which CloudFormation replaces ${...}. Users' text goes in through [verbatim].
type sub struct {
	Text string `json:"Fn::Sub"`
}

func arnOf(id string) getAtt { return getAtt{[2]string{id, "Arn"}} }

// escapeSub escapes text for use in a [sub].
func escapeSub(text string) string { return strings.ReplaceAll(text, "${", "${!") }

func valueOf(value config.Value) expression {
	if value.IsIntrinsic() {
		return value.Intrinsic
	}
	return value.Text
}

// listOf returns nil for an empty list.
func listOf(list config.ValueList) expression {
	if list.Intrinsic != nil {
		return list.Intrinsic
	}
	if len(list.Items) == 0 {
		return nil
	}
	items := make([]expression, len(list.Items))
	for i, item := range list.Items {
		items[i] = valueOf(item)
	}
	return items
}

// pair is a tag or an environment variable.
type pair struct {
	Key   string
	Value expression
}

func pairsOf(pairs []config.Pair) []pair {
	converted := make([]pair, len(pairs))
	for i, p := range pairs {
		converted[i] = pair{p.Key, valueOf(p.Value)}
	}
	return converted
}

func expressions(raw []json.RawMessage) []expression {
	converted := make([]expression, len(raw))
	for i, item := range raw {
		converted[i] = item
	}
	return converted
}
