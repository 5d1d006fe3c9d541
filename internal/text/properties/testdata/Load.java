import java.io.File;
import java.io.FileReader;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import java.util.Properties;
import java.util.TreeSet;

/** Prints a line for each file: its settings in hexadecimal, or "refused". */
public class Load {
    public static void main(String[] files) throws Exception {
        for (String file : files) {
            Properties settings = new Properties();
            try (FileReader in = new FileReader(new File(file), StandardCharsets.UTF_8)) {
                settings.load(in);
            } catch (IllegalArgumentException malformed) {
                System.out.println("refused");
                continue;
            }
            TreeSet<String> pairs = new TreeSet<>();
            settings.forEach((key, value) -> pairs.add(hex(key) + "=" + hex(value)));
            System.out.println(String.join(" ", pairs));
        }
    }

    static String hex(Object text) {
        return HexFormat.of().formatHex(text.toString().getBytes(StandardCharsets.UTF_8));
    }
}
