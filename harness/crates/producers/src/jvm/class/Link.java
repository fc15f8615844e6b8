/** Links each named class of the JDK, which verifies it, and prints those that are rejected. */
public class Link {
    public static void main(String[] names) throws ClassNotFoundException {
        for (String name : names) {
            try {
                Class.forName(name, false, null).getDeclaredConstructors();
            } catch (VerifyError rejected) {
                System.out.println(name);
            }
        }
    }
}
