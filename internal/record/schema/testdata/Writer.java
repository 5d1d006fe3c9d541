import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.google.protobuf.DescriptorProtos.FileDescriptorProto;
import com.google.protobuf.Descriptors;
import com.google.protobuf.DynamicMessage;
import com.google.protobuf.util.JsonFormat;
import java.io.ByteArrayOutputStream;
import java.io.File;
import java.util.LinkedHashMap;
import java.util.Map;
import org.apache.avro.NameValidator;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.Encoder;
import org.apache.avro.io.EncoderFactory;

/** Writes values with Apache Avro's and Protobuf's own libraries. Its arguments are a file of samples, and one for their bytes. */
public class Writer {
  private static final Descriptors.FileDescriptor[] IMPORTS = {
    com.google.type.DecimalProto.getDescriptor(), com.google.type.DateTimeProto.getDescriptor(),
    com.google.type.IntervalProto.getDescriptor(), com.google.type.DayOfWeekProto.getDescriptor(),
  };

  public static void main(String[] args) throws Exception {
    ObjectMapper json = new ObjectMapper();
    Map<String, byte[]> values = new LinkedHashMap<>();
    int status = 0;
    for (JsonNode sample : json.readTree(new File(args[0]))) {
      String name = sample.get("Name").asText(), value = sample.get("Value").asText();
      try {
        values.put(name, sample.has("Message")
            ? protobuf(sample.get("Descriptor").binaryValue(), sample.get("Message").asText(), value)
            : avro(sample.get("Schema").asText(), value));
      } catch (Exception e) {
        System.err.println(name + ": " + e);
        status = 1;
      }
    }
    json.writeValue(new File(args[1]), values);
    System.exit(status);
  }

  /** Parses the schema as Confluent's registry does, which checks neither names nor defaults. */
  private static byte[] avro(String text, String value) throws Exception {
    Schema schema = new Schema.Parser(NameValidator.NO_VALIDATION).setValidateDefaults(false).parse(text);
    Object datum = new GenericDatumReader<>(schema).read(null, DecoderFactory.get().jsonDecoder(schema, value));
    ByteArrayOutputStream out = new ByteArrayOutputStream();
    Encoder encoder = EncoderFactory.get().directBinaryEncoder(out, null);
    new GenericDatumWriter<>(schema).write(datum, encoder);
    return out.toByteArray();
  }

  private static byte[] protobuf(byte[] descriptor, String path, String value) throws Exception {
    Descriptors.FileDescriptor file = Descriptors.FileDescriptor.buildFrom(FileDescriptorProto.parseFrom(descriptor), IMPORTS);
    Descriptors.Descriptor type = null;
    for (String name : path.split("\\.")) {
      type = type == null ? file.findMessageTypeByName(name) : type.findNestedTypeByName(name);
    }
    DynamicMessage.Builder message = DynamicMessage.newBuilder(type);
    JsonFormat.parser().merge(value, message);
    return message.build().toByteArray();
  }
}
