
{{/* A name that a Service can have, also with "-metrics" at its end. */}}
{{- define "ctrlpy.name" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- if not (contains .Chart.Name $name) }}{{ $name = print $name "-" .Chart.Name }}{{ end -}}
{{- if not (regexMatch "^[a-z]" $name) }}{{ $name = print "operator-" $name }}{{ end -}}
{{- if gt (len $name) 55 -}}
{{- $name = print (trunc 46 $name) "-" (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- .Values.fullnameOverride | default $name -}}
{{- end }}

{{/* What the Lease and the webhooks' objects are named after. */}}
{{- define "ctrlpy.stem" -}}
{{- include "ctrlpy.name" . | trimSuffix "-operator" -}}
{{- end }}

{{- define "ctrlpy.optionsSecret" -}}
{{- .Values.optionsSecret | default (print (include "ctrlpy.name" .) "-options") -}}
{{- end }}

{{- define "ctrlpy.image" -}}
{{- if kindIs "float64" .Values.image.tag -}}
{{- fail "put image.tag in quotes: as a number, 1.10 would be 1.1" -}}
{{- end -}}
{{- required "image.repository is required" .Values.image.repository -}}
{{- with .Values.image.tag }}:{{ . }}{{ end -}}
{{- with .Values.image.digest }}@{{ . }}{{ end -}}
{{- end }}

{{/* The options as arguments. The kubelet expands $(NAME), and turns $$ into $. */}}
{{- define "ctrlpy.options" -}}
{{- range $flag, $value := .Values.options -}}
{{- range kindIs "slice" $value | ternary $value (list $value) -}}
{{- if not (kindIs "invalid" .) -}}
{{- $text := kindIs "string" . | ternary . (toJson .) | replace "$" "$$" }}
- {{ print "--" $flag "=" $text | toJson }}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end }}
