package model

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/api/wire"
)

func decode(name, target, body string, input any) error {
	request := httptest.NewRequest(http.MethodPost, target, strings.NewReader(body))
	request.SetPathValue("microvmIdentifier", "microvm-1")
	return Operations()[name].Decode(request, input)
}

func TestBadInputIsRefusedInAWSWords(t *testing.T) {
	const constraint = "' failed to satisfy constraint: Member must "
	tests := []struct{ operation, target, body, want string }{
		{"RunMicrovm", "/", ``, "1 validation error detected: Value null at 'imageIdentifier" + constraint + "not be null"},
		{"RunMicrovm", "/", `{"imageIdentifier":"i","runHookPayload":"` + strings.Repeat("s", 4097) + `"}`,
			"1 validation error detected: Value at 'runHookPayload" + constraint + "have length less than or equal to 4096"},
		{"RunMicrovm", "/", `{"imageIdentifier":"i","idlePolicy":{"maxIdleDurationSeconds":59,"autoResumeEnabled":true}}`,
			"2 validation errors detected: Value '59' at 'idlePolicy.maxIdleDurationSeconds" + constraint + "have value greater than or equal to 60; " +
				"Value null at 'idlePolicy.suspendedDurationSeconds" + constraint + "not be null"},
		{"RunMicrovm", "/", `{"imageIdentifier":"i","imageVersion":"1 0"}`,
			"1 validation error detected: Value '1 0' at 'imageVersion" + constraint + `satisfy regular expression pattern: [^\s]+`},
		{"RunMicrovm", "/", `{"imageIdentifier":7}`, "The value at 'imageIdentifier' is not a valid string"},
		{"RunMicrovm", "/", `{"imageIdentifier":"i","maximumDurationInSeconds":1.5}`, "The value at 'maximumDurationInSeconds' is not a valid integer"},
		{"RunMicrovm", "/", `{} {}`, "The request body is not a JSON object"},
		{"RunMicrovm", "/", strings.Repeat("[", 100000), "The request body is not a JSON object"},
		{"RunMicrovm", "/", strings.Repeat(" ", wire.MaxBodyBytes+1), "The request body is larger than 4194304 bytes"},
		{"ListMicrovms", "/?maxResults=51", ``, "1 validation error detected: Value '51' at 'maxResults" + constraint + "have value less than or equal to 50"},
		{"ListMicrovms", "/?maxResults=many", ``, "The value at 'maxResults' is not a valid integer"},
		{"CreateMicrovmAuthToken", "/", `{"expirationInMinutes":1,"allowedPorts":[{"allPorts":true}]}`, "Expected null"},
		{"CreateMicrovmAuthToken", "/", `{"expirationInMinutes":1,"allowedPorts":[{"prot":80}]}`,
			"1 validation error detected: Value at 'allowedPorts.1.member' failed to satisfy constraint: Union must have exactly one member set"},
		{"CreateMicrovmAuthToken", "/", `{"expirationInMinutes":1,"allowedPorts":[]}`,
			"1 validation error detected: Value '[]' at 'allowedPorts" + constraint + "have length greater than or equal to 1"},
	}
	for _, tt := range tests {
		if err := decode(tt.operation, tt.target, tt.body, &struct{}{}); err == nil || err.Error() != tt.want {
			t.Errorf("%.60s:\n got %v\nwant %s", tt.target+tt.body, err, tt.want)
		}
	}
}

func TestOnlyCheckedInputArrives(t *testing.T) {
	var input struct {
		ID      string `json:"microvmIdentifier"`
		Minutes int    `json:"expirationInMinutes"`
	}
	body := `{"microvmIdentifier":"other","expirationInMinutes":5,"expirationinminutes":-1,"allowedPorts":[{"port":1}]}`
	if err := decode("CreateMicrovmAuthToken", "/", body, &input); err != nil || input.ID != "microvm-1" || input.Minutes != 5 {
		t.Errorf("got %+v, %v", input, err)
	}
}

func TestEveryPatternCompiles(t *testing.T) {
	compiled := 0
	for _, operation := range Operations() {
		for _, s := range operation.shapes {
			if s.Pattern != nil && s.Pattern.compiled() != nil {
				compiled++
			}
		}
	}
	if compiled == 0 {
		t.Error("the model has no patterns")
	}
}
