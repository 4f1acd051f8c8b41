package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// schema is the part of JSON Schema that every model's API takes. If one refuses a tool, each request of the conversation fails.
type schema struct {
	Type        oneType           `json:"type"`
	Description string            `json:"description,omitempty"`
	Properties  map[string]schema `json:"properties,omitempty"`
	Required    []string          `json:"required,omitempty"`
	Items       *schema           `json:"items,omitempty"`
}

// oneType reads ["null", "array"], which is inferred for a slice and which Gemini refuses, as "array".
type oneType string

func (t *oneType) UnmarshalJSON(data []byte) error {
	var several []string
	if json.Unmarshal(data, &several) != nil {
		return json.Unmarshal(data, (*string)(t))
	}
	if several = slices.DeleteFunc(several, func(name string) bool { return name == "null" }); len(several) != 1 {
		return errors.New("a schema has several types")
	}
	*t = oneType(several[0])
	return nil
}

// listPortably narrows the schemas that a client is shown. Calls are still checked against the whole ones.
func listPortably(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
		result, err := next(ctx, method, request)
		listed, ok := result.(*sdk.ListToolsResult)
		if !ok || err != nil {
			return result, err
		}
		for i, tool := range listed.Tools {
			shown := *tool
			err = errors.Join(err, narrow(&shown.InputSchema), narrow(&shown.OutputSchema))
			listed.Tools[i] = &shown
		}
		return listed, err
	}
}

func narrow(whole *any) error {
	if *whole == nil {
		return nil
	}
	var narrowed schema
	data, err := json.Marshal(*whole)
	if err == nil {
		err = json.Unmarshal(data, &narrowed)
	}
	*whole = narrowed
	return err
}

// acceptEnvObject keeps exec's env working as an object, as the first release took it. No schema offers that,
// since OpenAI refuses an object with no properties.
func acceptEnvObject(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
		var arguments map[string]json.RawMessage
		var variables map[string]string
		call, ok := request.(*sdk.CallToolRequest)
		if ok && call.Params != nil && json.Unmarshal(call.Params.Arguments, &arguments) == nil && json.Unmarshal(arguments["env"], &variables) == nil {
			var list []string
			for name, value := range variables {
				list = append(list, name+"="+value)
			}
			arguments["env"], _ = json.Marshal(list) // plain values
			call.Params.Arguments, _ = json.Marshal(arguments)
		}
		return next(ctx, method, request)
	}
}
