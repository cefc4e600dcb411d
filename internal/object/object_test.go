package object

import (
	"fmt"
	"testing"
	"time"
)

func parse(t *testing.T, text string) Fields {
	t.Helper()
	fields, err := Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return fields
}

func TestMaskHidesEveryFormOfASecret(t *testing.T) {
	secret := parse(t, `{"apiVersion":"v1","kind":"Secret","data":{"a":"aHVudGVyMg=="},"stringData":{"b":"line one\nline \"two\"","c":"7","d":123456}}`)
	got := Mask(`hunter2 aHVudGVyMg== "line one\nline \"two\"" line one "7" 1 of 7 123456`, SecretValues(secret))
	if want := `*** *** "***" *** "***" 1 of 7 ***`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestPodReferences(t *testing.T) {
	spec := parse(t, `{"serviceAccountName":"sa","imagePullSecrets":[{"name":"pull"}],
"initContainers":[{"envFrom":[{"secretRef":{"name":"env"}}]}],"containers":[{"env":[{"valueFrom":{"configMapKeyRef":{"name":"key"}}}]}],
"volumes":[{"name":"a","configMap":{"name":"key"}},{"persistentVolumeClaim":{"claimName":"data"}},{"projected":{"sources":[{"secret":{"name":"projected"}}]}},
{"csi":{"nodePublishSecretRef":{"name":"csi"}}},{"secret":{"secretName":"volume"}}]}`)
	const want = "[ConfigMap/n/key PersistentVolumeClaim/n/data Secret/n/csi Secret/n/env Secret/n/projected Secret/n/pull Secret/n/volume ServiceAccount/n/sa]"
	if got := fmt.Sprint(PodReferences(spec, "n")); got != want {
		t.Errorf("got %s", got)
	}
}

func TestHoldWithAMangledEndNeverExpires(t *testing.T) {
	if hold := HoldOf(map[string]string{HoldAnnotation: "x", HoldUntilAnnotation: "tomorrow"}); !hold.Active(time.Now().AddDate(50, 0, 0)) {
		t.Errorf("got %s", hold)
	}
}
