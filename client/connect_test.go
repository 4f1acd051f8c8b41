package client_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestConnectExplainsAProfileWithMFA(t *testing.T) {
	dir := testkit.WriteTree(t, t.TempDir(), map[string]string{"config": "[profile base]\naws_access_key_id = test\naws_secret_access_key = test\n" +
		"[profile admin]\nsource_profile = base\nrole_arn = arn:aws:iam::123456789012:role/admin\nmfa_serial = device\n"})
	for name, value := range map[string]string{
		"AWS_CONFIG_FILE": filepath.Join(dir, "config"), "AWS_SHARED_CREDENTIALS_FILE": filepath.Join(dir, "none"), "AWS_PROFILE": "admin",
		"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": "", "AWS_ENDPOINT_URL": "http://127.0.0.1:1", "AWS_ENDPOINT_URL_STS": "http://127.0.0.1:1", "AWS_EC2_METADATA_DISABLED": "true",
	} {
		t.Setenv(name, value)
	}
	_, err := client.Connect(t.Context(), client.AWS)
	testkit.Contains(t, fmt.Sprint(err), `profile "admin" needs an MFA code`, "export-credentials --profile admin", "client.New")
}
