/* Holds keys.def against the published schema. */
#include <jansson.h>

#include "base/json.h"
#include "base/text.h"
#include "flowfs/record.h"
#include "unit.h"

static const struct {
	const char *name;
	const char *form;
} keys[] = {
#define KEY(key, form, ...) {#key, #form},
#define KEPT KEY
#include "flowfs/keys.def"
};

static json_t *load_properties(void)
{
	json_auto_t *schema = json_load_file(SOURCE_ROOT "/conf/trace.schema.json", 0, NULL);

	assert_non_null(schema);
	return json_incref(json_object_get(schema, "properties"));
}

static const char *type_of_form(const char *form)
{
	if (strstr(form, "SIGNED"))
		return "integer";
	if (strcmp(form, "TRUE") == 0)
		return "boolean";
	return strcmp(form, "SET") == 0 ? "array" : "string";
}

static const char *type_in_schema(const json_t *property)
{
	if (strcmp(member_text(property, "$ref"), "#/definitions/count") == 0)
		return "integer";
	if (json_is_true(json_object_get(property, "const")))
		return "boolean";
	return json_object_get(property, "enum") ? "string" : member_text(property, "type");
}

static void the_schema_has_each_key_with_its_type(void **state)
{
	json_auto_t *properties = load_properties();

	(void)state;
	for (size_t i = 0; i < COUNT_OF(keys); i++) {
		const char *type = type_in_schema(json_object_get(properties, keys[i].name));

		if (strcmp(type, type_of_form(keys[i].form)) != 0)
			fail_msg("the schema needs '%s' as %s", keys[i].name,
				 type_of_form(keys[i].form));
	}
}

static void the_schema_has_just_the_values_of_via(void **state)
{
	json_auto_t *properties = load_properties();
	json_auto_t *names = json_array();

	(void)state;
	for (enum via via = VIA_NONE + 1; via_name(via); via++)
		json_array_append_new(names, json_string(via_name(via)));
	assert_true(json_equal(names, json_object_get(json_object_get(properties, "via"), "enum")));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_schema_has_each_key_with_its_type),
		cmocka_unit_test(the_schema_has_just_the_values_of_via),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
